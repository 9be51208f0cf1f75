// What layers compute, on cases small enough to work out by hand, and how a faulty net is refused.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "graph/graph_runner.h"
#include "net/net_runner.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using testing::Each;
using Numbers = std::vector<float>;

auto Near(const Numbers& expected) {
  return testing::Pointwise(testing::FloatNear(2e-6), expected);
}

// Adds a parameter of zeros, whose gradient summed over the batch is then that of the input.
Tensor Tap(LayerContext& layer) {
  const Tensor x = layer.Source(0);
  const Shape sample(x.value.shape().begin() + 1, x.value.shape().end());
  return x.With(x.value + layer.Parameter({.role = "input", .shape = sample}));
}

// Reports each value of its source, and minimises their sum.
Tensor Total(LayerContext& layer) {
  const Tensor x = Flatten(layer.Source(0));
  layer.AddMetric("probe", x.value);
  layer.AddObjective(x.value);
  return x;
}

const Registration<Layer> kTestLayers[] = {{{"TestTap"}, {Tap}}, {{"TestTotal"}, {Total}}};

class LayerTest : public testing::Test {
 protected:
  // The layer "it", with these settings, on one batch of CSV rows that start with their labels.
  std::unique_ptr<NetRunner> Net(const std::string& settings, const std::string& shape,
                                 const std::string& rows, NetRunnerOptions options = {}) const {
    options.files = true;
    const std::string text = fmt::format(
        R"(test_steps: 1 neuralnet {{
           layer {{ name: "data" type: kCSVInput store_conf {{ path: "{}" shape: {} batchsize: {} }} }}
           layer {{ name: "tap" user_type: "TestTap" srclayers: "data" }}
           layer {{ name: "it" srclayers: "tap" {} }}
           layer {{ name: "probe" user_type: "TestTotal" srclayers: "it" }} }})",
        folder_.Write("data.csv", rows).string(), shape, std::ranges::count(rows, '\n') + 1,
        settings);
    auto net = std::make_unique<NetRunner>(text, options);
    net->Run();
    return net;
  }

  Numbers Output(const std::string& settings, const std::string& shape,
                 const std::string& rows) const {
    return Net(settings, shape, rows)->Metric("probe");
  }

 private:
  TempDir folder_;
};

TEST_F(LayerTest, Activations) {
  const auto of = [&](const std::string& settings) { return Output(settings, "2", "0,-2,1"); };
  const Numbers scaled = {1.7159047F * std::tanh(-4.0F / 3), 1.7159047F * std::tanh(2.0F / 3)};
  EXPECT_THAT(of("type: kReLU"), Near({0, 1}));
  EXPECT_THAT(of("type: kReLU relu_conf { negative_slope: 0.1 }"), Near({-0.2, 1}));
  EXPECT_THAT(of("type: kSigmoid"), Near({0.1192029, 0.7310586}));
  EXPECT_THAT(of("type: kSTanh"), Near(scaled));
  EXPECT_THAT(of("type: kActivation"), Near({0, 1}));
  EXPECT_THAT(of("type: kActivation activation_conf { type: TANH }"),
              Near({-0.9640276, 0.7615942}));
  EXPECT_THAT(of("type: kCudnnActivation activation_conf { type: STANH }"), Near(scaled));
  EXPECT_THAT(Net("type: kReLU", "1", "0,0")->Gradient("tap.input"), Near({0}));
}

TEST_F(LayerTest, ThePoolingSpellingsDifferInPaddingAndTies) {
  const auto mean = [&](const std::string& type) {
    return Output("type: " + type + " pooling_conf { pool: AVG kernel: 2 pad: 1 }", "[2, 2]",
                  "0,4,8,12,16");
  };
  EXPECT_THAT(mean("kPooling"), Near({1, 2, 3, 4}));
  EXPECT_THAT(mean("kCPooling"), Near({1, 2, 3, 4}));
  EXPECT_THAT(mean("kCudnnPool"), Near({4, 8, 12, 16}));
  const auto credit = [&](const std::string& type) {
    return Net("type: " + type + " pooling_conf { kernel: 2 }", "[2, 2]", "0,1,5,5,2")
        ->Gradient("tap.input");
  };
  EXPECT_THAT(credit("kPooling"), Near({0, 1, 1, 0}));
  EXPECT_THAT(credit("kCPooling"), Near({0, 1, 0, 0}));
  EXPECT_THAT(credit("kCudnnPool"), Near({0, 1, 0, 0}));
}

TEST_F(LayerTest, PoolingRoundsDownAndPaddingNeverWins) {
  EXPECT_THAT(
      Output("type: kCPooling pooling_conf { kernel_x: 2 kernel_y: 1 }", "[1, 5]", "0,1,2,3,4,9"),
      Near({2, 4}));
  EXPECT_THAT(Output("type: kCPooling pooling_conf { pad: 1 }", "[1, 1]", "0,-3"), Near({-3}));
}

TEST_F(LayerTest, AConvolutionKeepsTheJobsOrderOfChannelsRowsAndColumns) {
  const auto net =
      Net("type: kConvolution convolution_conf { num_filters: 2 kernel_y: 1 kernel_x: 2 }",
          "[2, 1, 3]", "0,1,2,3,4,5,6");
  net->Set("it.weight", {1, 10, 100, 1000, 0, 0, 0, -1});
  net->Set("it.bias", {0, 0.5});
  net->Run();
  EXPECT_THAT(net->Metric("probe"), Near({5421, 6532, -4.5, -5.5}));
}

TEST_F(LayerTest, AnInnerProductHonoursTransposeAndBiasTerm) {
  const auto of = [&](const std::string& settings, size_t parameters) {
    const auto net = Net("type: kInnerProduct innerproduct_conf { num_output: 2 " + settings + "}" +
                             "param { name: 'w' } param { init { type: kConstant value: 0.5 } }",
                         "2", "0,1,10");
    EXPECT_EQ(net->plan().table().parameters().size(), 1 + parameters);
    net->Set("w", {1, 2, 3, 4});
    net->Run();
    return net->Metric("probe");
  };
  EXPECT_THAT(of("", 2), Near({21.5, 43.5}));
  EXPECT_THAT(of("transpose: true", 2), Near({31.5, 42.5}));
  EXPECT_THAT(of("bias_term: false", 1), Near({21, 43}));
}

TEST_F(LayerTest, LrnDividesAlphaByTheWholeWindow) {
  EXPECT_THAT(Output("type: kLRN lrn_conf { local_size: 3 alpha: 3 beta: 1 knorm: 2 }", "[3, 1, 1]",
                     "0,1,2,3"),
              Near({1.0 / 7, 2.0 / 16, 3.0 / 15}));
}

TEST_F(LayerTest, SoftmaxIsOverEachPart) {
  EXPECT_THAT(Output("type: kSoftmax softmax_conf { num_softmax_per_instance: 2 }", "4",
                     "0,100,100,0,1.0986123"),
              Near({0.5, 0.5, 0.25, 0.75}));
}

// The probe adds nothing to the gradient, as probabilities always sum to 1.
TEST_F(LayerTest, TheSoftmaxLossScalesOnlyItsGradient) {
  const auto net = Net("type: kSoftmaxLoss srclayers: 'data' softmaxloss_conf { scale: 4 }", "2",
                       "0,0,1.0986123\n1,0,1.0986123");
  EXPECT_THAT(net->Metric("loss"), Near({std::log(4.0F), std::log(4.0F / 3)}));
  EXPECT_THAT(net->Metric("accuracy"), Near({0, 1}));
  EXPECT_THAT(net->Gradient("tap.input"), Near({-1, 1}));
}

TEST_F(LayerTest, TopKFavoursTheHigherIndexAmongEqualScores) {
  for (const char* settings : {"type: kSoftmaxLoss softmaxloss_conf { topk: 2 }",
                               "type: kAccuracy argsort_conf { topk: 2 }"}) {
    const auto net =
        Net(std::string("srclayers: 'data' ") + settings, "3", "0,9,1,1\n1,9,1,1\n2,9,1,1");
    EXPECT_THAT(net->Metric("accuracy"), Near({1, 0, 1})) << settings;
  }
}

// The loss gives half of 2 (a - b), and the probe on its output the whole of it.
TEST_F(LayerTest, TheEuclideanGradientIsHalved) {
  const auto net = Net("type: kEuclideanLoss srclayers: 'data'", "2", "0,1,2");
  net->Set("tap.input", {3, -4});
  net->Run();
  EXPECT_THAT(net->Metric("loss"), Near({25}));
  EXPECT_THAT(net->Gradient("tap.input"), Near({3 + 6, -4 - 8}));
}

TEST_F(LayerTest, BatchNormTrainsOnItsBatchAndEvaluatesOnItsAverages) {
  const std::string norm = "type: kBatchNorm bm_conf { epsilon: 5 momentum: 0.25 }";
  const std::string rows = "0,1,10\n0,5,10";
  const auto net = Net(norm, "2", rows);
  EXPECT_THAT(net->Metric("probe"), Near({-2.0 / 3, 0, 2.0 / 3, 0}));

  // The batch's statistics take the place of the gradients, and the updater leaves them alone.
  const TrainingPlan& plan = net->plan();
  Floats2d blocks(UpdateBlock::kVersion + 1, Numbers(plan.table().BlockSize({0})));
  for (const Parameter& parameter : plan.table().parameters()) {
    const Shard& shard = parameter.shards[0];
    CopyToBlock(parameter, shard, net->Get(parameter.name), blocks[UpdateBlock::kVersion]);
    CopyToBlock(parameter, shard, net->Gradient(parameter.name), blocks[UpdateBlock::kGradients]);
  }
  const Range all{0, plan.table().BlockSize({0})};
  const Numbers updated =
      RunGraph(plan.rule()->BuildGraph(plan.table(), 0, all, true), blocks)[UpdateBlock::kVersion];
  const auto after = [&](const std::string& name) {
    const auto first = updated.begin() + net->parameter(name).shards[0].offset;
    return Numbers(first, first + 2);
  };
  EXPECT_THAT(after("it.running_mean"), Near({0.75, 2.5}));
  EXPECT_THAT(after("it.running_var"), Near({0.75 + 0.25 * 8, 0.75}));

  const auto test = Net(norm, "2", rows, {.phase = kTest});
  test->Set("it.running_mean", {3, 2});
  test->Set("it.running_var", {11, 59});
  test->Set("it.weight", {2, 1});
  test->Set("it.bias", {0, 7});
  test->Run();
  EXPECT_THAT(test->Metric("probe"), Near({-1, 8, 1, 8}));
}

class DropoutTest : public LayerTest {
 protected:
  // Five images of 4x25x20 ones.
  std::unique_ptr<NetRunner> Dropout(const NetRunnerOptions& options) const {
    const std::string row = fmt::format("0,{}", fmt::join(std::vector(2000, 1), ","));
    return Net("type: kDropout dropout_conf { dropout_ratio: 0.2 }", "[4, 25, 20]",
               fmt::format("{0}\n{0}\n{0}\n{0}\n{0}", row), options);
  }
};

TEST_F(DropoutTest, DropsAtItsRateAfreshForEachSampleAndStep) {
  const auto net = Dropout({});
  const Numbers first = net->Metric("probe");
  EXPECT_THAT(first, Each(testing::AnyOf(0, 1.25)));
  EXPECT_NEAR(std::ranges::count(first, 0), 2000, 4 * 40);
  net->Run(1);
  const Numbers second = net->Metric("probe");
  int both_steps = 0;
  int both_samples = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    both_steps += first[i] + second[i] == 0 ? 1 : 0;
    both_samples += first[i] + first[(i + 2000) % first.size()] == 0 ? 1 : 0;
  }
  EXPECT_NEAR(both_steps, 400, 4 * 20);
  EXPECT_NEAR(both_samples, 400, 4 * 23);
  EXPECT_THAT(Dropout({.phase = kTest})->Metric("probe"), Each(1));
}

TEST_F(DropoutTest, TheMaskIsTheSameHoweverTheBatchIsCut) {
  const auto cut = Dropout({.batch_shards = 3});
  Numbers joined;
  for (int micro_batch = 0; micro_batch < 3; ++micro_batch) {
    cut->Run(0, micro_batch);
    std::ranges::copy(cut->Metric("probe"), std::back_inserter(joined));
  }
  EXPECT_EQ(joined, Dropout({})->Metric("probe"));
}

// Each of two layers in a row, "a" and "b", with its settings.
std::string TwoLayers(const std::string& a, const std::string& b) {
  return fmt::format(R"(neuralnet {{
      layer {{ name: "data" type: kInput store_conf {{ batchsize: 2 shape: [2, 3, 2] }} }}
      layer {{ name: "a" srclayers: "data" {} }}
      layer {{ name: "b" srclayers: "a" {} }}
      layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["b", "data"] }} }})",
                     a, b);
}

std::string Product(int outputs, const std::string& param = "", const std::string& more = "") {
  return fmt::format("type: kInnerProduct innerproduct_conf {{ num_output: {} {} }} param {{ {} }}",
                     outputs, more, param);
}

// Whatever their shapes, tied parameters hold the same numbers in the order of a checkpoint.
TEST(ShareFromTest, TheGradientIsTheMeanOfTheUses) {
  const auto filters = [](const std::string& param) {
    return "type: kConvolution convolution_conf { num_filters: 3 kernel: 2 } param {" + param + "}";
  };
  const std::string tie = "name: 'v' share_from: '0#w'";
  const std::string jobs[][2] = {
      {TwoLayers(Product(2, "name: 'w'"), Product(12, tie, "transpose: true")),
       TwoLayers(Product(2, "name: 'w'"), Product(12, "name: 'v'", "transpose: true"))},
      {TwoLayers(filters("name: 'w'"), Product(4, tie)),
       TwoLayers(filters("name: 'w'"), Product(4, "name: 'v'"))},
      {TwoLayers(filters(tie), Product(4, "name: 'w'")),
       TwoLayers(filters("name: 'v'"), Product(4, "name: 'w'"))},
  };
  for (const auto& [tied_job, untied_job] : jobs) {
    NetRunner tied(tied_job);
    NetRunner untied(untied_job);
    EXPECT_EQ(tied.plan().table().parameters().size(), 3);
    untied.Set("w", tied.Get("w"));
    untied.Set("v", tied.Get("w"));
    tied.Run();
    untied.Run();
    Numbers mean = untied.Gradient("w");
    std::ranges::transform(mean, untied.Gradient("v"), mean.begin(),
                           [](float w, float v) { return (w + v) / 2; });
    EXPECT_THAT(tied.Gradient("w"), Near(mean)) << tied_job;
  }
}

TEST(NetErrorTest, NamesTheLineTheLayerAndTheCause) {
  const auto build = [](const std::string& a, const std::string& b) { NetRunner(TwoLayers(a, b)); };
  const std::string w = Product(3, "name: 'w'");
  EXPECT_BAD_INPUT(build(w, "type: kLRN"), "test.conf:4", "'b'", "needs images");
  EXPECT_BAD_INPUT(build(w, "user_type: 'kRelu'"), "test.conf:4", "'kReLU'");
  EXPECT_BAD_INPUT(build(w, "type: kReLU srclayers: 'data'"), "'b'", "1 source", "lists 2");
  EXPECT_BAD_INPUT(build(w, "type: kAdd"), "'b'", "needs 2 sources");
  EXPECT_BAD_INPUT(build(w, "type: kAccuracy srclayers: 'a'"), "'a' has no labels");
  EXPECT_BAD_INPUT(build(w + "srclayers: 'b'", "type: kReLU"), "circle");
  EXPECT_BAD_INPUT(build(w + "param {} param {}", "type: kReLU"), "2 parameters", "lists 3");
  EXPECT_BAD_INPUT(build(w, Product(12, "name: 'w'")), "'b'", "'w'", "share_from");
  EXPECT_BAD_INPUT(build(w, Product(12, "share_from: 'W'")), "'W'", "Did you mean 'w'");
  EXPECT_BAD_INPUT(build(w, Product(5, "share_from: 'w'")), "'b'", "5x3", "3x12");
  EXPECT_BAD_INPUT(build(w, Product(5, "name: 'v' share_from: 'v'")), "'v'", "circle");
  EXPECT_BAD_INPUT(build(w, Product(5, "name: 'state/v'")), "reserve", "state/v");
  EXPECT_BAD_INPUT(build(w + "param { init { type: kUniformSqrtFanIn } }", "type: kReLU"),
                   "test.conf:3", "'a.bias'", "needs a matrix");
  EXPECT_BAD_INPUT(build("type: kConvolution convolution_conf { num_filters: 3 groups: 2 }", w),
                   "'a'", "groups: 2", "3 filters");
  EXPECT_BAD_INPUT(build(w, "type: kSoftmax softmax_conf { num_softmax_per_instance: 2 }"),
                   "must divide the 3 values");
  EXPECT_BAD_INPUT(build("type: kReLU", "type: kReLU"), "no parameter to train");
}

}  // namespace
}  // namespace lionet
