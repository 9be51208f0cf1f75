// What the layers of ResNets and transformers compute, on cases small enough to work out by hand.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph/passes.h"
#include "net/probe.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

class TensorLayersTest : public testing::Test {
 protected:
  // An input of one batch, whose CSV rows start with their labels. The first gets a leading zero,
  // so that 0,1,2 is not taken for a header.
  std::string Rows(const std::string& name, const std::string& shape,
                   const std::string& rows) const {
    return fmt::format(
        R"(layer {{ name: "{}" type: kCSVInput store_conf {{ path: "{}" shape: {} batchsize: {} }} }})",
        name, folder_.Write(name + ".csv", "0" + rows).string(), shape,
        std::ranges::count(rows, '\n') + 1);
  }

  static std::string Around(const std::string& before, const std::string& settings) {
    return "test_steps: 1 neuralnet {" + before + "layer { name: 'it' type: " + settings + "}" +
           Probe("it") + "}";
  }

  // The layer "it" behind the layers `before`, with its weight set if one is given.
  static std::vector<float> Output(const std::string& before, const std::string& settings,
                                   const std::vector<float>& weight = {}, Phase phase = kTrain) {
    NetRunner net(Around(before, settings), {.phase = phase, .files = true});
    if (!weight.empty()) net.Set("it.weight", weight);
    net.Run();
    return net.Metric("probe");
  }

 private:
  TempDir folder_;
};

TEST_F(TensorLayersTest, Activations) {
  const std::string x = Rows("x", "2", "0,-2,1");
  ExpectNear(Output(x, "kGELU"), {-0.04550026, 0.84134475});
  ExpectNear(Output(x, "kGELU gelu_conf { tanh: true }"), {-0.04540231, 0.84119199});
  ExpectNear(Output(x, "kSiLU"), {-0.23840584, 0.73105858});
  ExpectNear(Output(x, "kLeakyReLU"), {-0.02, 1});
  const std::string wide = Rows("x", "4", "0,-4,-2,1,4");
  ExpectNear(Output(wide, "kHardSigmoid"), {0, 1.0 / 6, 4.0 / 6, 1});
  ExpectNear(Output(wide, "kHardSwish"), {0, -2.0 / 6, 4.0 / 6, 4});
}

TEST_F(TensorLayersTest, GroupAndLengthNorms) {
  const std::string x = Rows("x", "[4, 1, 2]", "0,1,1,3,3,0,10,10,0");
  ExpectNear(Output(x, "kGroupNorm groupnorm_conf { num_groups: 2 epsilon: 1e-9 }", {1, 2, 3, 4}),
             {-1, -1, 2, 2, -3, 3, 4, -4});
  EXPECT_BAD_INPUT(Output(x, "kGroupNorm"), "`num_groups: 32`", "4 channels");
  ExpectNear(Output(Rows("x", "2", "0,3,-4\n0,0,0"), "kL2Normalize"), {0.6, -0.8, 0, 0});
}

TEST_F(TensorLayersTest, PoolingASequenceLeavesOutItsPadding) {
  const std::string sources =
      Rows("x", "[4, 1]", "0,-1,-5,-3,9\n0,1,2,3,4") + Rows("ids", "4", "0,1,2,3,7\n0,7,7,7,7");
  const auto pool = [&](const std::string& settings) {
    return Output(sources,
                  "kSequencePool srclayers: ['x', 'ids'] sequence_pool_conf { padding_index: 7 " +
                      settings + "}");
  };
  ExpectNear(pool(""), {-3, 0});
  ExpectNear(pool("skip: 1"), {-4, 0});
  ExpectNear(pool("method: MAX"), {-1, 0});
  ExpectNear(pool("method: FIRST skip: 1"), {-5, 0});
  ExpectNear(pool("method: LAST"), {-3, 0});
  EXPECT_BAD_INPUT(pool("skip: 4"), "leaves none");
}

TEST_F(TensorLayersTest, StochasticDepthDropsWholeSamples) {
  std::string rows = "0,3,6";
  for (int i = 1; i < 400; ++i) rows += "\n0,3,6";
  const std::string x = Rows("x", "2", rows);
  const std::string layer = "kStochasticDepth dropout_conf { dropout_ratio: 0.25 }";
  const std::vector<float> y = Output(x, layer);
  for (size_t i = 0; i < y.size(); i += 2) {
    ExpectNear({y[i], y[i + 1]}, {y[i] == 0 ? 0.0 : 4.0, y[i] == 0 ? 0.0 : 8.0});
  }
  EXPECT_NEAR(std::ranges::count(y, 0.0F), 200, 60);
  EXPECT_EQ(std::ranges::count(Output(x, layer, {}, kTest), 3.0F), 400);
}

TEST_F(TensorLayersTest, JoinsBroadcastFromTheChannels) {
  // The pooling changes nothing but the layout.
  const std::string sources =
      Rows("image", "[2, 1, 2]", "0,1,2,3,4") +
      "layer { name: 'x' type: kMaxPool pooling_conf { kernel: 1 stride: 1 } }" +
      Rows("gate", "2", "0,10,-1") + Rows("three", "3", "0,1,2,3");
  const auto join = [&](const std::string& settings) {
    return Output(sources, "kEltwise srclayers: ['gate', 'x'] eltwise_conf {" + settings + "}");
  };
  ExpectNear(join("coeff: [1, 2]"), {12, 14, 5, 7});
  ExpectNear(join("operation: SUB"), {9, 8, -4, -5});
  ExpectNear(join("operation: PROD"), {10, 20, -3, -4});
  ExpectNear(join("operation: DIV"), {10, 5, -1.0 / 3, -0.25});
  ExpectNear(join("operation: MAX"), {10, 10, 3, 4});
  ExpectNear(join("operation: MIN"), {1, 2, -1, -1});
  ExpectNear(Output(sources, "kAdd srclayers: ['image', 'x', 'x']"), {3, 6, 9, 12});
  EXPECT_BAD_INPUT(join("coeff: 1"), "2 sources", "1 of `coeff`");
  EXPECT_BAD_INPUT(Output(sources, "kAdd srclayers: ['x', 'three']"), "'it'", "2x1x2 and 3");
}

TEST_F(TensorLayersTest, Rearranging) {
  const std::string x = Rows("x", "[2, 3]", "0,1,2,3,4,5,6\n0,7,8,9,10,11,12");
  ExpectNear(Output(x, "kTranspose transpose_conf { order: [2, 1] }"),
             {1, 4, 2, 5, 3, 6, 7, 10, 8, 11, 9, 12});
  ExpectNear(Output(x, "kGather gather_conf { axis: 2 index: [2, 0] }"),
             {3, 1, 6, 4, 9, 7, 12, 10});
  ExpectNear(Output(x, "kGather gather_conf { index: 1 }"), {4, 5, 6, 10, 11, 12});
  const std::string both = x + Rows("i", "2", "0,2,0\n0,-1,3");
  ExpectNear(Output(both, "kGather srclayers: ['x', 'i'] gather_conf { axis: -1 }"),
             {3, 1, 6, 4, 0, 0, 0, 0});
  ExpectNear(Output(both + "layer { type: kReLU }",
                    "kStack srclayers: ['i', 'relu'] stack_conf { axis: -1 }"),
             {2, 2, 0, 0, -1, 0, 3, 3});
  ExpectNear(
      Output(x, "kMatMul srclayers: ['x', 'x'] matmul_conf { transpose_b: true scale: 0.5 }"),
      {7, 16, 16, 38.5, 97, 133, 133, 182.5});
  EXPECT_BAD_INPUT(Output(x, "kMatMul srclayers: ['x', 'x']"), "2x3 by 2x3");
  EXPECT_BAD_INPUT(Output(x, "kReshape reshape_conf { shape: [4, -1] }"), "6 values", "4x-1");
  EXPECT_BAD_INPUT(Output(x, "kTranspose transpose_conf { order: [1, 1] }"), "once");
  EXPECT_BAD_INPUT(Output(x, "kTranspose transpose_conf { order: [0, 1] }"), "axis 0 is the batch");
  EXPECT_BAD_INPUT(Output(x, "kGather gather_conf { index: 2 }"), "the 2 entries");
}

TEST_F(TensorLayersTest, LinearAlgebra) {
  const std::string sources = Rows("a", "[2, 2]", "0,1,2,3,4\n0,2,0,0,4") +
                              Rows("b", "2", "0,5,11\n0,2,2") + Rows("c", "3", "0,1,2,3\n0,1,2,3");
  const auto einsum = [&](const std::string& names, const std::string& equation) {
    return Output(sources, fmt::format("kEinsum srclayers: [{}] einsum_conf {{ equation: '{}' }}",
                                       names, equation));
  };
  ExpectNear(einsum("'a', 'b'", "ij,j"), {27, 59, 4, 8});
  ExpectNear(einsum("'a'", "ii"), {5, 6});
  EXPECT_BAD_INPUT(einsum("'a', 'b'", "bij,bj->bi"), "'it'", "2x2, 2", "each axis of operand 1");

  const auto solve = [&](const std::string& settings) {
    return Output(sources, "kSolve srclayers: ['a', 'b'] solve_conf {" + settings + "}");
  };
  ExpectNear(solve(""), {1, 2, 1, 0.5});
  ExpectNear(solve("matrix: LOWER ridge: 4"), {1, 1, 1.0 / 3, 0.25});
  ExpectNear(solve("matrix: UPPER unit_diagonal: true"), {-17, 11, 2, 2});
  EXPECT_BAD_INPUT(solve("unit_diagonal: true"), "LOWER or UPPER");
  EXPECT_BAD_INPUT(Output(sources, "kSolve srclayers: ['a', 'c']"), "2x2 for 3");
}

TEST_F(TensorLayersTest, AxesAreTheJobsWhateverTheLayout) {
  const std::string image = Rows("x", "[2, 1, 2]", "0,1,2,3,6") +
                            "layer { type: kMaxPool pooling_conf { kernel: 1 stride: 1 } }";
  ExpectNear(Output(image, "kReshape reshape_conf { shape: -1 }"), {1, 2, 3, 6});
  ExpectNear(Output(image, "kTranspose transpose_conf { order: [2, 3, 1] }"), {1, 3, 2, 6});
  ExpectNear(Output(image, "kLayerNorm layernorm_conf { axis: 1 epsilon: 1e-9 }"), {-1, -1, 1, 1});
  ExpectNear(Output(image, "kLayerNorm layernorm_conf { epsilon: 1e-9 }", {2, 3}), {-2, 3, -2, 3});
  ExpectNear(Output(image, "kSoftmax softmax_conf { axis: 1 }"),
             {0.11920292, 0.01798621, 0.88079708, 0.98201379});
  ExpectNear(
      Output(image, "kInnerProduct innerproduct_conf { num_output: 1 last_axis: true }", {10, 1}),
      {12, 36});
}

TEST_F(TensorLayersTest, WindowsOverOneAndThreeAxes) {
  const std::string line = Rows("line", "[1, 3]", "0,1,2,4");
  const std::string filter = " convolution_conf { num_filters: 1 dimensions: 1 kernel: 2 ";
  ExpectNear(Output(line, "kConvolution" + filter + "}", {1, 10}), {21, 42});
  ExpectNear(Output(line, "kTransposedConvolution" + filter + "}", {1, 10}), {1, 12, 24, 40});
  ExpectNear(
      Output(line, "kTransposedConvolution" + filter + "stride: 2 pad: 1 output_pad: 1 }", {1, 10}),
      {10, 2, 20, 4, 40});
  ExpectNear(Output(line, "kAvgPool pooling_conf { dimensions: 1 kernel: 2 }"), {1.5});
  ExpectNear(Output(line, "kAvgPool pooling_conf { dimensions: 1 kernel: 2 round_up: true }"),
             {1.5, 4});
  const std::string cube = Rows("cube", "[1, 2, 2, 2]", "0,1,2,3,4,5,6,7,8");
  ExpectNear(
      Output(cube,
             "kConvolution convolution_conf { num_filters: 1 kernel_z: 2 kernel_y: 1 kernel_x: 1 }",
             {1, 10}),
      {51, 62, 73, 84});
  ExpectNear(
      Output(cube, "kMaxPool pooling_conf { kernel_z: 1 stride_z: 1 kernel_y: 2 kernel_x: 2 }"),
      {4, 8});
  ExpectNear(Output(cube, "kAvgPool pooling_conf { global: true }"), {4.5});
  EXPECT_BAD_INPUT(Output(cube, "kMaxPool pooling_conf { dimensions: 1 }"), "1x2x2x2");
  EXPECT_BAD_INPUT(Output(cube, "kMaxPool pooling_conf { pool: AVG }"), "contradicts");
}

TEST_F(TensorLayersTest, Resizing) {
  const auto resized = [&](const std::string& settings) {
    return Output(Rows("x", "[1, 1, 2]", "0,0,12"), "kResize resize_conf {" + settings + "}");
  };
  ExpectNear(resized("height: 1 width: 4"), {0, 3, 9, 12});
  ExpectNear(resized("height: 1 width: 4 align_corners: true"), {0, 4, 8, 12});
  ExpectNear(resized("method: NEAREST scale: 2"), {0, 0, 12, 12, 0, 0, 12, 12});
  ExpectNear(resized("method: AREA height: 1 width: 1"), {6});
  EXPECT_BAD_INPUT(resized("height: 2"), "both `height` and `width`");
  EXPECT_BAD_INPUT(resized("scale: 1e9"), "1 to 1,048,576");
}

TEST_F(TensorLayersTest, CrossEntropies) {
  const auto loss = [](const std::string& before, const std::string& settings,
                       Phase phase = kTrain) {
    NetRunner net(Around(before, settings), {.phase = phase, .files = true});
    net.Run();
    return std::vector{net.Metric("loss")[0], net.Metric("accuracy")[0]};
  };
  const auto softplus = [](double x) { return std::log1p(std::exp(x)); };
  const std::string two = Rows("two", "2", "1,1,2");
  const std::string smoothed = "kSoftmaxLoss softmaxloss_conf { label_smoothing: 0.2 }";
  ExpectNear(loss(two, smoothed), {0.9 * softplus(-1) + 0.1 * softplus(1), 1});
  ExpectNear(loss(two, smoothed, kTest), {softplus(-1), 1});
  ExpectNear(loss(two, "kSigmoidLoss"), {softplus(1) + softplus(-2), 1});
  ExpectNear(loss(Rows("one", "1", "1,-200"), "kSigmoidLoss"), {200, 0});
  ExpectNear(loss(two + Rows("t", "2", "0,0.25,1") + "layer { type: kSplit }",
                  "kSigmoidLoss srclayers: ['two', 'split']"),
             {0.25 * softplus(-1) + 0.75 * softplus(1) + softplus(-2), 0.5});
}

TEST_F(TensorLayersTest, AttentionSeesWhatItsMaskAllows) {
  // Two steps of (q, k, v). With q = 1 the weights are 1 : 3.
  const std::string sources = Rows("n", "1", "0,1") + Rows("ids", "2", "0,5,9") +
                              Rows("x", "[2, 3]", "0,1,0,4,1,1.09861229,8");
  const auto attend = [&](const std::string& settings, const std::string& more = "") {
    return Output(sources, "kAttention srclayers: 'x' attention_conf { num_heads: 1 " + settings +
                               "}" + more);
  };
  ExpectNear(attend(""), {7, 7});
  ExpectNear(attend("scale: 2"), {7.6, 7.6});
  ExpectNear(attend("causal: true"), {4, 7});
  ExpectNear(attend("lengths: true", "srclayers: 'n'"), {4, 4});
  ExpectNear(attend("padding_index: 9", "srclayers: 'ids'"), {4, 4});
  ExpectNear(attend("padding_index: 0", "srclayers: 'ids'"), {7, 7});
  EXPECT_BAD_INPUT(attend("lengths: true"), "one for the lengths");
  EXPECT_BAD_INPUT(Output(sources, "kAttention attention_conf { num_heads: 2 }"), "2 heads");
  EXPECT_BAD_INPUT(Output(sources, "kPositionEmbedding srclayers: 'ids'"), "`unroll_len`");
}

TEST_F(TensorLayersTest, PaddingIsHiddenWhereverItLies) {
  // With q = k = 0, attention is the mean of the values 1, 2, 4 and 8 that a step sees.
  const std::string row = "0,0,0,1,0,0,2,0,0,4,0,0,8";
  const std::string sources =
      Rows("ids", "4", "0,0,0,5,5\n0,5,0,5,0") + Rows("x", "[4, 3]", row + "\n" + row);
  const auto attend = [&](const std::string& settings) {
    return Output(sources,
                  "kAttention srclayers: ['x', 'ids'] attention_conf { num_heads: 1 "
                  "padding_index: 0 " +
                      settings + "}");
  };
  ExpectNear(attend(""), {6, 6, 6, 6, 2.5, 2.5, 2.5, 2.5});
  ExpectNear(attend("causal: true"), {0, 0, 4, 6, 1, 1, 2.5, 2.5});
  ExpectNear(attend("padding_at_end: true"), {1.5, 1.5, 1.5, 1.5, 1.5, 1.5, 1.5, 1.5});
}

TEST_F(TensorLayersTest, AttentionCopiesNothingOverTimeOrOverPatches) {
  const auto kernels = [](const std::string& before) {
    const NetRunner net("neuralnet {" + before + R"(
        layer { type: kInnerProduct innerproduct_conf { num_output: 12 last_axis: true } }
        layer { name: "it" type: kAttention attention_conf { num_heads: 2 causal: true } }
        layer { type: kEuclideanLoss srclayers: ["it", "it"] } })",
                        {.files = true});
    std::vector<std::string> names;
    for (const Node& node : Lower(FuseMaps(net.net().graph), Precision::kBf16).nodes) {
      if (node.scope.layer != "it" || node.As<Op>() == nullptr || node.AsMap() != nullptr) continue;
      names.emplace_back(OpName(*node.As<Op>()));
    }
    return names;
  };
  const std::vector<std::string> expected = {"Attention", "AttentionGrad"};
  EXPECT_EQ(kernels(Rows("x", "[2, 2]", "0,1,2,3,4\n0,5,6,7,8")), expected);
  EXPECT_EQ(kernels("unroll_len: 3 " + Rows("ids", "3", "0,1,3,0\n0,2,0,0") +
                    "layer { type: kEmbedding embedding_conf { vocab_size: 4 feature_dim: 3 } }"),
            expected);
}

TEST_F(TensorLayersTest, BatchNormTakesChannelsOfOneDimension) {
  const std::string x = Rows("x", "[2, 2]", "0,1,3,10,30");
  ExpectNear(Output(x, "kBatchNorm bm_conf { dimensions: 1 epsilon: 1e-12 }"), {-1, 1, -1, 1});
  // Otherwise the sample is an image of one channel, with a mean of 11 and a variance of 131.5.
  const double unit = 1 / std::sqrt(131.5);
  ExpectNear(Output(x, "kBatchNorm"), {-10 * unit, -8 * unit, -unit, 19 * unit});
}

TEST_F(TensorLayersTest, OverTimeEachSequenceHasItsOwnPlacesAndLength) {
  // Index i becomes (q, k, v) = (0, 0, i), so that attention is a mean.
  NetRunner net("neuralnet { unroll_len: 3 " + Rows("ids", "3", "0,1,3,0\n0,2,0,0") + R"(
      layer { name: "in" type: kEmbedding embedding_conf { vocab_size: 4 feature_dim: 3 } }
      layer { name: "at" type: kPositionEmbedding }
      layer { name: "it" type: kAttention srclayers: ["at", "ids"]
              attention_conf { num_heads: 1 padding_index: 0 } })" +
                    Probe("it") + "}",
                {.files = true});
  net.Set("in.weight", {0, 0, 0, 0, 0, 1, 0, 0, 2, 0, 0, 3});
  net.Set("at.weight", {0, 0, 10, 0, 0, 20, 0, 0, 30});
  net.Run();
  ExpectNear(net.Metric("probe"), {17, 12, 17, 12, 17, 12});
}

TEST_F(TensorLayersTest, PaddingAndErasingAreOnlyForTraining) {
  constexpr int kImages = 200;
  constexpr int kSide = 8;
  std::string rows;
  for (int i = 0; i < kImages * kSide * kSide; ++i)
    rows += i % (kSide * kSide) == 0 ? "\n0,1" : ",1";
  const std::string ones = Rows("x", "[1, 8, 8]", rows.substr(1));
  const auto zeros_by_image = [&](const std::string& settings, Phase phase = kTrain) {
    const auto values =
        Output(ones, "kImagePreprocess rgbimage_conf {" + settings + "}", {}, phase);
    std::map<int64_t, int> images;
    for (auto at = values.begin(); at != values.end(); at += kSide * kSide) {
      ++images[std::count(at, at + kSide * kSide, 0.0F)];
    }
    return images;
  };
  // Of 9 shifts, 1 shows no padding, 4 show a side, and 4 show two sides.
  std::map<int64_t, int> padded = zeros_by_image("pad: 1");
  EXPECT_EQ(padded[0] + padded[8] + padded[15], kImages);
  EXPECT_NEAR(padded[0], kImages / 9.0, 15);
  EXPECT_NEAR(padded[15], kImages * 4 / 9.0, 25);
  std::map<int64_t, int> erased = zeros_by_image("erase_ratio: 0.25 erase_area: 0.5");
  EXPECT_NEAR(erased[0], kImages * 0.75, 20);
  EXPECT_NEAR(erased.rbegin()->first, 32, 8);
  EXPECT_EQ(zeros_by_image("pad: 1 erase_ratio: 1", kTest)[0], kImages);
}

}  // namespace
}  // namespace lionet
