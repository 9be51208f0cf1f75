// A finite-difference check of every layer, in each of its modes.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

#include "lionet/layer.h"
#include "net/gradient_check.h"
#include "net/lookup.h"
#include "net/net_runner.h"
#include "support/devices.h"

namespace lionet {
namespace {

struct Case {
  std::string name;
  std::string job;
  std::map<std::string, int> uses = {};

  friend void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }
};

std::string Data(const std::string& shape, const std::string& type = "kInput") {
  return fmt::format(R"(layer {{ name: "data" type: {} store_conf {{ batchsize: 3 shape: {} }} }})",
                     type, shape);
}

std::string Block(const std::string& name, const std::string& source, const std::string& settings) {
  return fmt::format(R"(layer {{ name: "{}" srclayers: "{}" {} }})", name, source, settings);
}

std::string Product(const std::string& name, const std::string& source, int outputs,
                    const std::string& more = "") {
  return Block(
      name, source,
      fmt::format("type: kInnerProduct innerproduct_conf {{ num_output: {} }} {}", outputs, more));
}

// A net that ends in a classifier, through which every value of `last` gets a gradient of its own.
std::string Classified(const std::string& layers, const std::string& last) {
  return "neuralnet {" + layers + Product("scores", last, 3) +
         Block("loss", "scores", R"(srclayers: "data" type: kSoftmaxLoss)") + "}";
}

// The layer behind a trained one, whose gradient shows the layer's gradient by its input.
std::string OnFeatures(const std::string& settings) {
  return Classified(Data("4") + Product("before", "data", 6) + Block("it", "before", settings),
                    "it");
}

std::string OnImages(const std::string& settings) {
  const std::string before =
      Block("before", "data", "type: kConvolution convolution_conf { num_filters: 4 kernel: 1 }");
  return Classified(Data("[2, 5, 4]") + before + Block("it", "before", settings), "it");
}

std::string WithLoss(const std::string& loss) {
  return "neuralnet {" + Data("4") + Product("scores", "data", 4) +
         Block("loss", "scores", R"(srclayers: "data" )" + loss) + "}";
}

void AddActivations(std::vector<Case>& cases) {
  for (const std::string type : {"kReLU", "kSigmoid", "kTanh", "kSTanh", "kGELU", "kSiLU",
                                 "kLeakyReLU", "kHardSwish", "kHardSigmoid"}) {
    cases.push_back({type, OnFeatures("type: " + type)});
  }
  cases.push_back({"gelu_tanh", OnFeatures("type: kGELU gelu_conf { tanh: true }")});
  cases.push_back({"leaky", OnFeatures("type: kReLU relu_conf { negative_slope: 0.2 }")});
  for (const std::string type : {"kActivation", "kCudnnActivation"}) {
    for (const std::string function : {"RELU", "SIGMOID", "TANH", "STANH", "GELU", "SILU"}) {
      cases.push_back(
          {fmt::format("{}_{}", type, function),
           OnFeatures(fmt::format("type: {} activation_conf {{ type: {} }}", type, function))});
    }
  }
}

void AddWindows(std::vector<Case>& cases) {
  const auto convolution = [&](const std::string& name, const char* type, const char* settings) {
    cases.push_back(
        {name, OnImages(fmt::format("type: {} convolution_conf {{ {} }}", type, settings))});
  };
  convolution("kConvolution", "kConvolution", "num_filters: 3");
  convolution("padded_strided", "kCConvolution", "num_filters: 2 pad: 1 stride: 2");
  convolution("oblong", "kCudnnConv",
              "num_filters: 2 kernel_x: 1 kernel_y: 2 pad_y: 1 stride_x: 2");
  convolution("dilated", "kConvolution", "num_filters: 2 kernel: 2 dilation: 2");
  convolution("grouped", "kConvolution", "num_filters: 6 groups: 2");
  convolution("depthwise", "kConvolution", "num_filters: 4 groups: 4 pad: 1 stride: 2");
  for (const std::string type : {"kPooling", "kCPooling", "kCudnnPool"}) {
    for (const std::string pool : {"MAX", "AVG"}) {
      cases.push_back(
          {fmt::format("{}_{}", type, pool),
           OnImages(fmt::format("type: {} pooling_conf {{ pool: {} pad: 1 }}", type, pool))});
    }
  }
  cases.push_back(
      {"oblong_pool", OnImages("type: kCPooling pooling_conf { kernel_x: 2 stride_y: 1 }")});
}

void AddTies(std::vector<Case>& cases) {
  const std::string owner = R"(param { name: "w" })";
  const std::string sharer = R"(param { name: "v" share_from: "w" })";
  const std::string decoder =
      Block("decoder", "squashed",
            "type: kInnerProduct innerproduct_conf { num_output: 4 transpose: true }" + sharer);
  cases.push_back({"tied_transposed",
                   Classified(Data("4") + Product("encoder", "data", 3, owner) +
                                  Block("squashed", "encoder", "type: kTanh") + decoder,
                              "decoder"),
                   {{"w", 2}}});
  // 3 filters of 2x2x2 give 3x2x1 values, and 4 x 6 weights are as many as theirs.
  const auto filters_and_matrix = [](const std::string& filters, const std::string& matrix) {
    const std::string settings = "type: kConvolution convolution_conf { num_filters: 3 kernel: 2 }";
    return Classified(Data("[2, 3, 2]") + Block("conv", "data", settings + filters) +
                          Product("product", "conv", 4, matrix),
                      "product");
  };
  cases.push_back({"tied_to_filters", filters_and_matrix(owner, sharer), {{"w", 2}}});
  cases.push_back({"tied_to_a_later_matrix", filters_and_matrix(sharer, owner), {{"w", 2}}});
}

// Four time steps of a text, through `input` as "in" and `layers`, which end in "it".
std::string OnText(
    const std::string& layers,
    const std::string& input = "type: kEmbedding embedding_conf { vocab_size: 4 feature_dim: 3 }") {
  return R"(neuralnet { unroll_len: 4
                layer { name: "text" type: kCharRNN char_rnn_conf { unroll_len: 4 batchsize: 2 } })" +
         Block("next", "text", "type: kRNNLabel") + Block("in", "text", input) + layers +
         Product("scores", "it", 4) +
         Block("loss", "scores", R"(srclayers: "next" type: kSoftmaxLoss)") + "}";
}

void AddSequences(std::vector<Case>& cases) {
  const std::string gru = "type: kGRU gru_conf { dim_hidden: 3 } ";
  const std::string lstm = "type: kLSTM lstm_conf { dim_hidden: 3 } ";
  const std::string encoder = Block("encoder", "in", gru + "unroll_len: 3");
  const auto add = [&](const char* name, const std::string& layers) {
    cases.push_back({name, OnText(layers)});
  };
  add("kGRU", Block("it", "in", gru));
  add("kLSTM", Block("it", "in", lstm));
  add("unbiased_gru", Block("it", "in", "type: kGRU gru_conf { dim_hidden: 3 bias_term: false }"));
  add("stacked_cells",
      Block("low", "in", gru) + Block("drop", "low", "type: kDropout") + Block("it", "drop", lstm));
  add("shifted", Block("it", "in", gru + "shift: 1"));
  add("first_state", encoder + Block("it", "in", lstm + R"(srclayers: "encoder"
                                            unroll_conn_type: [kUnrollOneToOne, kUnrollFirstToLast])"));
  add("one_to_all",
      encoder + Block("it", "encoder", R"(type: kConcate concate_conf { concate_dim: 1 }
                                                        unroll_conn_type: kUnrollOneToAll)"));
  add("overlapping_steps", Block("it", "in", R"(srclayers: ["in", "in"] shift: [0, 1, 3]
                           type: kConcate concate_conf { concate_dim: 1 })"));
  cases.push_back(
      {"kOneHot", OnText(Block("it", "in", gru), "type: kOneHot onehot_conf { vocab_size: 4 }")});
}

void AddConnections(std::vector<Case>& cases) {
  for (const std::string type : {"kSplit", "kBridgeSrc", "kBridgeDst", "kDummy"}) {
    cases.push_back({type, OnImages("type: " + type)});
  }
  for (const std::string type : {"kCSVOutput", "kRecordOutput"}) {
    cases.push_back({type, OnFeatures(R"(store_conf { path: "unused" } type: )" + type)});
  }
  cases.push_back({"dummy_ends",
                   R"(neuralnet { layer { name: "data" type: kDummy
                                          dummy_conf { input: true shape: [3, 4] } })" +
                       Product("it", "data", 2) +
                       Block("end", "it", "type: kDummy dummy_conf { output: true }") + "}"});
  cases.push_back(
      {"scaled_images", OnImages("type: kImagePreprocess rgbimage_conf { scale: 0.5 }")});
  cases.push_back(
      {"cropped_images",
       Classified(Data("[2, 4, 5]") +
                      Block("it", "data",
                            "type: kImagePreprocess rgbimage_conf { cropsize: 3 mirror: true }"),
                  "it")});
  for (int dim = 0; dim < 4; ++dim) {
    const std::string layers =
        R"(layer { name: "data" type: kInput store_conf { batchsize: 2 shape: [1, 2, 4] } })" +
        Block("conv", "data", "type: kConvolution convolution_conf { num_filters: 2 kernel: 1 }") +
        Block("cut", "conv",
              fmt::format("type: kSlice slice_conf {{ slice_dim: {} num_slices: 2 }}", dim)) +
        Block("left", "cut", "type: kTanh") + Block("right", "cut", "type: kSigmoid") +
        Block("it", "right",
              fmt::format(R"(srclayers: "left" type: kConcate concate_conf {{ concate_dim: {} }})",
                          dim));
    cases.push_back({fmt::format("slice_and_join_{}", dim), Classified(layers, "it")});
  }
}

// Behind a trained layer that gives samples of `shape`; `layers` end in "it".
std::string OnShape(const std::string& shape, int size, const std::string& layers) {
  return Classified(
      Data("2") + Product("before", "data", size) +
          Block("x", "before", "type: kReshape reshape_conf { shape: " + shape + "}") + layers,
      "it");
}

void AddImageLayers(std::vector<Case>& cases) {
  const std::pair<const char*, const char*> planes[] = {
      {"unbiased_filters", "kConvolution convolution_conf { num_filters: 2 bias_term: false }"},
      {"kTransposedConvolution",
       "kTransposedConvolution convolution_conf { num_filters: 1 kernel: 2 }"},
      {"strided_grouped_transposed",
       "kTransposedConvolution convolution_conf { num_filters: 2 groups: 2 stride: 2 pad: 3 "
       "output_pad: 1 }"},
      {"kMaxPool", "kMaxPool pooling_conf { kernel: 2 round_up: true }"},
      {"kAvgPool", "kAvgPool pooling_conf { kernel: 2 round_up: true }"},
      {"global_maximum", "kMaxPool pooling_conf { global: true }"},
      {"global_mean", "kAvgPool pooling_conf { global: true }"},
      {"nearest", "kResize resize_conf { method: NEAREST height: 3 width: 5 }"},
      {"bilinear", "kResize resize_conf { height: 3 width: 6 }"},
      {"aligned", "kResize resize_conf { height: 2 width: 3 align_corners: true }"},
      {"area", "kResize resize_conf { method: AREA scale: 0.6 }"},
      {"channel_norm", "kLayerNorm layernorm_conf { axis: 1 epsilon: 0.1 }"},
      {"softmax_of_rows", "kSoftmax softmax_conf { axis: 2 }"},
      {"erased", "kImagePreprocess rgbimage_conf { erase_ratio: 1 }"},
      {"frozen_norm", "kBatchNorm frozen: true"},
  };
  for (const auto& [name, settings] : planes) {
    cases.push_back({name, OnImages(std::string("type: ") + settings)});
  }
  for (const int axes : {1, 3}) {
    const std::string filters =
        fmt::format("convolution_conf {{ num_filters: 2 kernel: 2 dimensions: {} }}", axes);
    const auto add = [&](const char* name, const std::string& layers) {
      cases.push_back({fmt::format("{}_{}d", name, axes),
                       OnShape(axes == 1 ? "[2, 9]" : "[1, 2, 3, 3]", 18, layers)});
    };
    add("convolution", Block("conv", "x", "type: kConvolution " + filters) +
                           Block("it", "conv", "type: kBatchNorm bm_conf { epsilon: 0.1 }"));
    add("transposed", Block("up", "x", "type: kTransposedConvolution " + filters) +
                          Block("it", "up", "type: kAvgPool pooling_conf { kernel: 2 }"));
    add("pooling",
        Block("it", "x",
              fmt::format("type: kMaxPool pooling_conf {{ kernel: 2 dimensions: {} }}", axes)));
  }
}

void AddJoins(std::vector<Case>& cases) {
  const std::string gate = Product("fc", "before", 4) + Block("gate", "fc", "type: kSigmoid");
  for (const std::string operation : {"SUM", "SUB", "PROD", "DIV", "MAX", "MIN"}) {
    const std::string join =
        "srclayers: 'gate' type: kEltwise eltwise_conf { coeff: [0.5, 2] operation: " + operation +
        "}";
    cases.push_back({"join_" + operation, OnShape("[4, 2, 1]", 8, gate + Block("it", "x", join))});
  }
  cases.push_back({"residual", OnImages("type: kAdd srclayers: 'before'")});
  const std::pair<const char*, const char*> layers[] = {
      {"kMatMul", "kMatMul srclayers: 'x' matmul_conf { transpose_b: true scale: 0.5 }"},
      {"product_of_columns", "kMatMul srclayers: 'x' matmul_conf { transpose_a: true }"},
      {"kEinsum", "kEinsum srclayers: 'x' einsum_conf { equation: 'iij,klj->lik' }"},
      {"kTranspose", "kTranspose transpose_conf { order: [3, 1, 2] }"},
      {"kStack", "kStack srclayers: 'x' stack_conf { axis: -2 }"},
      {"kGather", "kGather gather_conf { axis: 3 index: [2, 0, 2] }"},
      {"gather_a_run", "kGather gather_conf { axis: -1 index: [1, 2] }"},
      {"last_axis", "kInnerProduct innerproduct_conf { num_output: 2 last_axis: true }"},
      {"kLayerNorm", "kLayerNorm layernorm_conf { epsilon: 0.1 }"},
      {"unshifted_norm", "kLayerNorm layernorm_conf { axis: 2 epsilon: 0.1 bias_term: false }"},
  };
  for (const auto& [name, settings] : layers) {
    cases.push_back(
        {name, OnShape("[2, 2, 3]", 12, Block("it", "x", std::string("type: ") + settings))});
  }
  cases.push_back(
      {"kSolve", OnShape("[2, 2]", 4,
                         Block("it", "x", "type: kSolve srclayers: 'x' solve_conf { ridge: 9 }"))});
  cases.push_back(
      {"gather_each_own",
       OnShape("[2, 2]", 4,
               Block("order", "data", "type: kArgSort") +
                   Block("it", "x", "type: kGather srclayers: 'order' gather_conf { axis: 2 }"))});
}

void AddTransformers(std::vector<Case>& cases) {
  const auto add = [&](const char* name, const std::string& settings,
                       const std::string& more = "") {
    cases.push_back(
        {name,
         OnText(Block("placed", "in", "type: kPositionEmbedding") + Product("qkv", "placed", 12) +
                Block("it", "qkv",
                      "type: kAttention attention_conf { num_heads: 2 " + settings + "}" + more))});
  };
  add("kAttention", "");
  add("causal", "causal: true scale: 0.9");
  add("dropped_attention", "dropout_ratio: 0.3");
  add("padded", "padding_index: 1", "srclayers: 'text'");
  cases.push_back(
      {"three_sources",
       OnText(Product("k", "in", 3) + Product("v", "in", 3) +
              Block("it", "in",
                    "srclayers: ['k', 'v'] type: kAttention attention_conf { num_heads: 1 }"))});
  cases.push_back(
      {"patches",
       OnShape("[3, 6]", 18,
               Block("placed", "x", "type: kPositionEmbedding position_conf { max_length: 4 }") +
                   Block("it", "placed", "type: kAttention attention_conf { num_heads: 2 }"))});
  // Summed, the gradient of tied uses is the true one.
  cases.push_back(
      {"tied_table",
       OnText(Product("it", "in", 4, "param { share_from: 'in.weight' sum_gradients: true }"))});
}

std::vector<Case> Cases() {
  const std::string lrn = " lrn_conf { local_size: 3 alpha: 2 beta: 0.6 knorm: 1.5 }";
  std::vector<Case> cases = {
      {"kRecordInput", Classified(Data("[2, 2]", "kRecordInput"), "data")},
      {"kCSVInput", Classified(Data("4 mean_value: 0.5 std_value: 2", "kCSVInput"), "data")},
      {"kInnerProduct", OnImages("type: kInnerProduct innerproduct_conf { num_output: 2 }")},
      {"transposed",
       OnFeatures("type: kInnerProduct innerproduct_conf { num_output: 5 transpose: true }")},
      {"unbiased",
       OnFeatures("type: kInnerProduct innerproduct_conf { num_output: 5 bias_term: false }")},
      {"kLRN", OnImages("type: kLRN" + lrn)},
      {"kCudnnLRN", OnImages("type: kCudnnLRN")},
      {"kWithinChannelLRN", OnImages("type: kWithinChannelLRN" + lrn)},
      {"kScale", OnImages("type: kScale")},
      {"kBatchNorm", OnImages("type: kBatchNorm")},
      {"kBM", OnFeatures("type: kBM bm_conf { epsilon: 0.1 }")},
      {"kCudnnBM", OnImages("type: kCudnnBM bm_conf { epsilon: 0.5 }")},
      {"kDropout", OnFeatures("type: kDropout")},
      {"dropout_of_images", OnImages("type: kDropout dropout_conf { dropout_ratio: 0.3 }")},
      {"kSoftmax", OnFeatures("type: kSoftmax")},
      {"kCudnnSoftmax",
       OnImages("type: kCudnnSoftmax softmax_conf { num_softmax_per_instance: 20 }")},
      {"kEuclideanLoss", WithLoss("type: kEuclideanLoss")},
      {"kMSELoss", WithLoss("type: kMSELoss")},
      {"kL1Loss", WithLoss("type: kL1Loss")},
      {"kHuberLoss", WithLoss("type: kHuberLoss regressionloss_conf { delta: 0.8 }")},
      {"kDiceLoss", R"(neuralnet {
          layer { type: kInput store_conf { batchsize: 3 shape: [2, 3, 4] mask_path: "masks" } }
          layer { type: kConvolution convolution_conf { num_filters: 3 kernel: 1 } }
          layer { type: kDiceLoss } })"},
      {"kSoftmaxLoss", WithLoss("type: kSoftmaxLoss softmaxloss_conf { scale: 2.5 topk: 2 }")},
      {"kCudnnSoftmaxLoss", WithLoss("type: kCudnnSoftmaxLoss")},
      {"smoothed", WithLoss("type: kSoftmaxLoss softmaxloss_conf { label_smoothing: 0.2 }")},
      {"kSigmoidLoss", WithLoss("type: kSigmoidLoss sigmoidloss_conf { label_smoothing: 0.2 }")},
      // The first loss has an objective, and its probabilities feed the second.
      {"language_model", R"(neuralnet { lora { rank: 2 layer: "qkv" dropout_ratio: 0.2 }
          layer { type: kText store_conf { shape: 4 batchsize: 2 } }
          layer { type: kEmbedding frozen: false
                  embedding_conf { vocab_size: 5 feature_dim: 4 scale: 1.5 } }
          layer { type: kRMSNorm frozen: false rmsnorm_conf { head_size: 2 offset: 1 epsilon: 0.1 } }
          layer { name: "qkv" type: kInnerProduct innerproduct_conf { num_output: 8 } }
          layer { type: kRotary rotary_conf { head_size: 2 } }
          layer { type: kAttention
                  attention_conf { num_heads: 2 num_kv_heads: 1 causal: true window: 3 } }
          layer { type: kLSTM lstm_conf { dim_hidden: 5 } }
          layer { type: kSoftmaxLoss } })"},
      {"kGroupNorm", OnImages("type: kGroupNorm groupnorm_conf { num_groups: 2 }")},
      {"kStochasticDepth", OnImages("type: kStochasticDepth dropout_conf { dropout_ratio: 0.3 }")},
      {"kL2Normalize", OnFeatures("type: kL2Normalize")},
      {"class_token", Classified(Data("[2, 3, 2]") + R"(
          layer { type: kConvolution convolution_conf { num_filters: 3 kernel: 1 } }
          layer { type: kClassToken }
          layer { type: kPositionEmbedding
                  position_conf { max_length: 17 grid_height: 3 grid_width: 2 } }
          layer { type: kScale scale_conf { bias_term: false } }
          layer { name: "it" type: kSequencePool })",
                                 "it")},
      {"encoder", Classified(Data("5 padding_index: 0") + R"(
          layer { name: "in" type: kEmbedding embedding_conf { vocab_size: 4 feature_dim: 3 } }
          layer { name: "pair" type: kSegmentEmbedding srclayers: ["in", "data"]
                  segment_conf { separator_index: 1 } }
          layer { name: "at" type: kPositionEmbedding srclayers: ["pair", "data"]
                  position_conf { padding_index: 0 } }
          layer { name: "it" type: kSequencePool srclayers: ["at", "data"]
                  sequence_pool_conf { padding_index: 0 } })",
                             "it")},
      {"two_losses", OnFeatures(R"(srclayers: "data" type: kSoftmaxLoss)")},
      {"two_consumers",
       Classified(Data("4") + Product("fork", "data", 4) +
                      Block("side", "fork", R"(srclayers: "data" type: kEuclideanLoss)") +
                      Block("unread", "fork", R"(srclayers: "data" type: kAccuracy)"),
                  "fork")},
  };
  AddActivations(cases);
  AddWindows(cases);
  AddTies(cases);
  AddSequences(cases);
  AddConnections(cases);
  AddImageLayers(cases);
  AddJoins(cases);
  AddTransformers(cases);
  return cases;
}

class LayerGradientTest : public testing::TestWithParam<Case> {};

TEST_P(LayerGradientTest, MatchesFiniteDifferences) {
  EXPECT_TRUE(GradientsMatch(GetParam().job, {.uses = GetParam().uses}));
}

INSTANTIATE_TEST_SUITE_P(Layers, LayerGradientTest, testing::ValuesIn(Cases()),
                         [](const auto& test) { return test.param.name; });

TEST(GradientCheckTest, CoversEveryLayerType) {
  // No gradient flows through these, or, in an RBM, it is that of no fixed function.
  std::set<std::string> covered = {"kRBMVis", "kRBMHid", "kAccuracy", "kArgSort"};
  covered.insert({"kOnnx", "kOnnxOutput", "kOnnxLoss"});  // In formats/onnx_import_test.py.
  for (const Case& test : Cases()) {
    const Job job = TestJob(test.job);
    for (const LayerProto* layer : job.Layers(kTrain)) covered.insert(TypeName(*layer));
  }
  for (const std::string& type : Registry<Layer>::Names()) {
    if (type.starts_with("Test")) continue;  // Registered by a test.
    EXPECT_TRUE(covered.contains(type)) << type << " needs a gradient check among Cases()";
  }
}

const Registration<Layer> kSlightlyWrong({"TestSlightlyWrong"}, {[](LayerContext& layer) {
                                           const Tensor x = layer.Source(0);
                                           return x.With(ScaleGradient(x.value, 1.01F));
                                         }});

TEST(GradientCheckTest, NoticesAnErrorOfOnePercent) {
  EXPECT_FALSE(GradientsMatch(OnFeatures(R"(user_type: "TestSlightlyWrong")")));
}

class DeviceGradientTest : public EachDeviceTest {};

// One net, as a device compiles a kernel for each op and shape.
TEST_P(DeviceGradientTest, AChainOfTheImageAndFeatureLayersMatchesFiniteDifferences) {
  std::string layers = Data("[2, 5, 4]");
  std::string last = "data";
  int count = 0;
  for (const char* settings : {
           "type: kConvolution convolution_conf { num_filters: 2 kernel: 2 }",
           "type: kLRN lrn_conf { local_size: 3 }",
           "type: kCPooling pooling_conf { kernel: 2 stride: 1 }",
           "type: kBatchNorm",
           "type: kSTanh",
           "type: kConvolution convolution_conf { num_filters: 2 kernel: 2 pad: 1 }",
           "type: kCudnnPool pooling_conf { pool: AVG pad: 1 }",
           "type: kReLU relu_conf { negative_slope: 0.3 }",
           "type: kDropout dropout_conf { dropout_ratio: 0.25 }",
           "type: kSoftmax softmax_conf { num_softmax_per_instance: 4 }",
       }) {
    const std::string name = fmt::format("layer{}", ++count);
    layers += Block(name, std::exchange(last, name), settings);
  }
  EXPECT_TRUE(GradientsMatch(Classified(layers, last), {.device = GetParam()}));
}

TEST_P(DeviceGradientTest, AChainOfTheSequenceLayersMatchesFiniteDifferences) {
  EXPECT_TRUE(GradientsMatch(OnText(Block("drop", "in", "type: kDropout") +
                                    Block("it", "drop", "type: kGRU gru_conf { dim_hidden: 3 }")),
                             {.device = GetParam()}));
}

TEST_P(DeviceGradientTest, ATransformersLayersMatchFiniteDifferences) {
  const std::string layers = R"(
      layer { type: kPositionEmbedding } layer { type: kLayerNorm layernorm_conf { epsilon: 0.1 } }
      layer { type: kInnerProduct innerproduct_conf { num_output: 9 } }
      layer { type: kAttention attention_conf { num_heads: 1 causal: true } }
      layer { type: kGELU } layer { name: "it" type: kAdd srclayers: ["gelu", "in"] })";
  EXPECT_TRUE(GradientsMatch(OnText(layers), {.device = GetParam()}));
}

INSTANTIATE_TEST_SUITE_P(Devices, DeviceGradientTest, testing::ValuesIn(DeviceKinds()),
                         EachDeviceTest::Name);

}  // namespace
}  // namespace lionet
