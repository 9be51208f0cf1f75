// Updaters, schedules and initialisers, against SINGA's formulas in float64.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "graph/graph_runner.h"
#include "net/net_runner.h"
#include "support/errors.h"
#include "support/moments.h"

namespace lionet {
namespace {

// A job with one matrix, "w", of `outputs` x `inputs`.
std::string OneMatrix(const std::string& param, int outputs, int inputs) {
  return fmt::format(R"(neuralnet {{
      layer {{ name: "data" type: kInput store_conf {{ batchsize: 1 shape: {} }} }}
      layer {{ name: "fc" type: kInnerProduct srclayers: "data" param {{ name: "w" {} }}
               innerproduct_conf {{ num_output: {} bias_term: false }} }}
      layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["fc", "data"] }} }})",
                     inputs, param, outputs);
}

constexpr int kWeights = 64;  // One grain of a block.

struct Element {
  double w = 0;
  double m = 0;
  double u = 0;
};

struct Formula {
  std::string type;
  std::string settings;
  void (*step)(Element& e, double g, double rate);

  friend void PrintTo(const Formula& formula, std::ostream* out) { *out << formula.type; }
};

constexpr double kDelta = 0.01;  // Large enough for its place in a formula to show.

const Formula kFormulas[] = {
    {"kSGD", "", [](Element& e, double g, double rate) { e.w -= rate * g; }},
    {"kSGD", "momentum: 0.8",
     [](Element& e, double g, double rate) {
       e.m = 0.8 * e.m - rate * g;
       e.w += e.m;
     }},
    {"kNesterov", "momentum: 0.8",
     [](Element& e, double g, double rate) {
       const double next = 0.8 * e.m + rate * g;
       e.w -= 1.8 * next - 0.8 * e.m;
       e.m = next;
     }},
    {"kAdaGrad", "",
     [](Element& e, double g, double rate) {
       e.m += g * g;
       e.w -= rate * g / std::sqrt(e.m + kDelta);
     }},
    {"kRMSProp", "rmsprop_conf { rho: 0.7 }",
     [](Element& e, double g, double rate) {
       e.m = 0.7 * e.m + 0.3 * g * g;
       e.w -= rate * g / std::sqrt(e.m + kDelta);
     }},
    {"kAdaDelta", "adadelta_conf { rho: 0.7 }",
     [](Element& e, double g, double rate) {
       e.m = 0.7 * e.m + 0.3 * g * g;
       const double d = g * std::sqrt(e.u + kDelta) / std::sqrt(e.m + kDelta);
       e.u = 0.7 * e.u + 0.3 * d * d;
       e.w -= rate * d;
     }},
    {"kAdam", "adam_conf { beta1: 0.6 beta2: 0.9 }",
     [](Element& e, double g, double rate) {
       e.m = 0.6 * e.m + 0.4 * g;
       e.u = 0.9 * e.u + 0.1 * g * g;
       e.w -= rate * e.m / std::sqrt(e.u + kDelta);
     }},
    {"kAdamMax", "adammax_conf { beta1: 0.6 beta2: 0.9 }",
     [](Element& e, double g, double rate) {
       e.m = 0.6 * e.m + 0.4 * g;
       e.u = std::max(0.9 * e.u, std::abs(g)) + kDelta;
       e.w -= rate * e.m / e.u;
     }},
};

class UpdaterTest : public testing::TestWithParam<Formula> {
 protected:
  // The rate falls at each step, so that it matters whether it is inside the momentum.
  UpdaterTest()
      : job_(TestJob(OneMatrix("lr_scale: 2 wd_scale: 0.5", 8, 8) +
                     fmt::format(R"(updater {{ type: {} {} delta: {} weight_decay: 0.2
                         clip_low: -0.5 clip_high: 0.75 learning_rate {{ type: kStep base_lr: 0.25
                         step_conf {{ gamma: 0.5 change_freq: 1 }} }} }})",
                                 GetParam().type, GetParam().settings, kDelta))),
        plan_(job_, {Task::kBench, {}}) {}

  const TrainingPlan& plan() const { return plan_; }
  Graph Update(bool in_place) const {
    return plan_.rule()->BuildGraph(plan_.table(), 0, {0, kWeights}, in_place);
  }

 private:
  Job job_;
  TrainingPlan plan_;
};

TEST_P(UpdaterTest, FollowsItsFormulaInPlaceAndBesideTheOldVersion) {
  std::vector<float> version = UniformFloats(kWeights, 0);
  std::vector<Element> expected;
  expected.reserve(version.size());
  for (const float w : version) expected.push_back({w});
  version.resize(static_cast<size_t>(kWeights) * plan().slots());
  for (int step = 0; step < 4; ++step) {
    const std::vector<float> gradient = UniformFloats(kWeights, 1 + step);
    Floats2d blocks(UpdateBlock::kVersion + 1);
    blocks[UpdateBlock::kGradients] = gradient;
    blocks[UpdateBlock::kRate] = {plan().rule()->Rate(step)};
    blocks[UpdateBlock::kVersion] = version;
    const Floats2d beside = RunGraph(Update(false), blocks);
    EXPECT_EQ(beside[UpdateBlock::kVersion], version);
    version = RunGraph(Update(true), blocks)[UpdateBlock::kVersion];
    EXPECT_EQ(beside[UpdateBlock::kNewVersion], version);
    for (int i = 0; i < kWeights; ++i) {
      const double g = std::clamp<double>(gradient[i], -0.5, 0.75) + 0.1 * expected[i].w;
      GetParam().step(expected[i], g, 0.5 * std::pow(0.5, step));
      ASSERT_NEAR(version[i], expected[i].w, 1e-6) << "step " << step << ", element " << i;
    }
  }
}

TEST_P(UpdaterTest, FusesIntoOnePassOverMemory) {
  const Graph update = Lower(Update(true), Precision::kFp32);
  EXPECT_EQ(std::ranges::count_if(update.nodes, [](const Node& node) { return node.As<Op>(); }), 1);
  EXPECT_EQ(PlannedBytes(Update(true), uint64_t{1} << 30), 0);
}

INSTANTIATE_TEST_SUITE_P(Updaters, UpdaterTest, testing::ValuesIn(kFormulas), [](const auto& test) {
  return test.param.type + std::to_string(test.index);
});

TEST(AdamWTest, CorrectsItsBiasAndDecaysApartFromTheGradient) {
  const Job job = TestJob(OneMatrix("wd_scale: 0.5", 8, 8) + R"(updater {
      type: kAdamW adam_conf { beta1: 0.6 beta2: 0.9 } delta: 0.01 weight_decay: 0.2
      learning_rate { type: kFixed base_lr: 0.25 } })");
  const TrainingPlan plan(job, {Task::kBench, {}});
  const Graph update = plan.rule()->BuildGraph(plan.table(), 0, {0, kWeights}, true);
  Floats2d blocks(UpdateBlock::kVersion + 1);
  std::vector<Element> expected;
  expected.reserve(kWeights);
  blocks[UpdateBlock::kVersion] = UniformFloats(kWeights, 0);
  for (const float w : blocks[UpdateBlock::kVersion]) expected.push_back({w});
  blocks[UpdateBlock::kVersion].resize(static_cast<size_t>(kWeights) * plan.slots());
  for (int step = 0; step < 4; ++step) {
    const UpdateRule::StepNumbers numbers = plan.rule()->NumbersAt(step);
    blocks[UpdateBlock::kRate] = {numbers.begin(), numbers.end()};
    blocks[UpdateBlock::kGradients] = UniformFloats(kWeights, 1 + step);
    blocks = RunGraph(update, blocks);
    for (int i = 0; i < kWeights; ++i) {
      Element& e = expected[i];
      const double g = blocks[UpdateBlock::kGradients][i];
      e.m = 0.6 * e.m + 0.4 * g;
      e.u = 0.9 * e.u + 0.1 * g * g;
      e.w *= 1 - 0.25 * 0.1;
      e.w -= 0.25 * e.m / (1 - std::pow(0.6, step + 1)) /
             (std::sqrt(e.u / (1 - std::pow(0.9, step + 1))) + kDelta);
      ASSERT_NEAR(blocks[UpdateBlock::kVersion][i], e.w, 1e-6) << "step " << step << ", " << i;
    }
  }
}

TEST(LossScaleTest, HalvesAtASkippedStepAndDoublesAfterTwoThousandGoodOnes) {
  const Job job = TestJob(OneMatrix("", 8, 8) + R"(updater {
      type: kSGD weight_decay: 0.5 learning_rate { type: kFixed base_lr: 1 } })");
  const TrainingPlan plan(job, {Task::kBench, {.product_type = DType::kFloat16}});
  const int64_t size = plan.table().BlockSize({0});
  ASSERT_EQ(plan.table().loss_scale()->shards[0].offset, kWeights);
  for (const bool in_place : {false, true}) {
    // From a weight of 2 and this state, to the weight and the state after a step.
    const auto step = [&](float scale, float good_steps, float gradient, float factor) {
      Floats2d blocks(UpdateBlock::kClipFactor + 1);
      blocks[UpdateBlock::kGradients].assign(size, gradient);
      blocks[UpdateBlock::kRate] = {1};
      blocks[UpdateBlock::kVersion].assign(size, 2);
      blocks[UpdateBlock::kVersion][kWeights] = scale;
      blocks[UpdateBlock::kVersion][kWeights + 1] = good_steps;
      blocks[UpdateBlock::kClipFactor] = {factor};
      const std::vector<float> after =
          RunGraph(plan.rule()->BuildGraph(plan.table(), 0, {0, size}, in_place),
                   blocks)[in_place ? UpdateBlock::kVersion : UpdateBlock::kNewVersion];
      return std::vector{after[0], after[kWeights], after[kWeights + 1]};
    };
    EXPECT_THAT(step(8, 1998, 24, 0.125), testing::ElementsAre(-2, 8, 1999));
    EXPECT_THAT(step(8, 1999, 24, 0.125), testing::ElementsAre(-2, 16, 0));
    EXPECT_THAT(step(8, 1999, INFINITY, 0), testing::ElementsAre(2, 4, 0));
    EXPECT_THAT(step(0x1p32F, 1999, 0, 0x1p-32F), testing::ElementsAre(1, 0x1p32F, 0));
  }
}

std::vector<float> Rates(const std::string& settings, const std::vector<int64_t>& steps) {
  const Job job = TestJob(OneMatrix("", 2, 2) + "updater { type: kSGD learning_rate { base_lr: 8 " +
                          settings + " } }");
  std::vector<float> rates;
  rates.reserve(steps.size());
  for (const int64_t step : steps) rates.push_back(UpdateRule(job).Rate(step));
  return rates;
}

TEST(ScheduleTest, EachIsItsFunctionOfTheStep) {
  const auto are = [](const std::vector<float>& rates) {
    return testing::Pointwise(testing::FloatEq(), rates);
  };
  EXPECT_THAT(Rates("type: kFixed", {0, 1000}), are({8, 8}));
  EXPECT_THAT(Rates("type: kInverseT inverset_conf { final_lr: 10 }", {0, 10, 30}), are({8, 4, 2}));
  EXPECT_THAT(Rates("type: kInverse inverse_conf { gamma: 0.5 pow: 0.75 }", {0, 30}), are({8, 1}));
  EXPECT_THAT(Rates("type: kExponential exponential_conf { change_freq: 10 }", {0, 5, 20}),
              are({8, std::sqrt(32.0F), 2}));
  EXPECT_THAT(Rates("type: kLinear linear_conf { change_freq: 4 final_lr: 2 }", {0, 1, 4, 99}),
              are({8, 6.5, 2, 2}));
  EXPECT_THAT(Rates("type: kLinear linear_conf { change_freq: 4 final_lr: 0 power: 2 }", {0, 2, 4}),
              are({8, 2, 0}));
  EXPECT_THAT(Rates("type: kStep step_conf { change_freq: 10 gamma: 0.25 }", {9, 10, 29}),
              are({8, 2, 0.5}));
  EXPECT_THAT(Rates("type: kFixedStep fixedstep_conf { step: [5, 10, 20] step_lr: [3, 2, 1] }",
                    {25, 0, 9, 10, 20}),
              are({1, 3, 3, 2, 1}));
  EXPECT_THAT(Rates("type: kFixed warmup_steps: 4", {0, 2, 3, 9}), are({2, 6, 8, 8}));
  EXPECT_THAT(Rates("type: kCosine warmup_steps: 2 cosine_conf { change_freq: 8 final_lr: 4 }",
                    {0, 2, 4, 5, 8, 99}),
              are({4, 8, 7, 6, 4, 4}));
}

TEST(ScheduleTest, ACosineEndsWithTheJob) {
  const Job job = TestJob(OneMatrix("", 2, 2) + R"(train_steps: 10
      updater { type: kSGD learning_rate { type: kCosine base_lr: 8 } })");
  EXPECT_FLOAT_EQ(UpdateRule(job).Rate(5), 4);
  EXPECT_FLOAT_EQ(UpdateRule(job).Rate(10), 0);
}

// 100 x 300 values, whose mean is off by 0.006 deviations. Bounds are four such errors or more.
std::vector<float> Initial(const std::string& settings, const std::string& more = "") {
  const Job job = TestJob(OneMatrix(settings, 100, 300) + more);
  const TrainingPlan plan(job, {Task::kBench, {}});
  std::vector<float> values(30000);
  Initialize(job, plan.table().parameters()[0], values);
  return values;
}

TEST(InitializerTest, UniformOnesFillTheirRange) {
  const auto expect_uniform = [](const std::string& settings, double low, double high) {
    SCOPED_TRACE(settings);
    const Moments moments(Initial(settings));
    const double width = high - low;
    EXPECT_NEAR(moments.least, low + 5e-4 * width, 5.001e-4 * width);
    EXPECT_NEAR(moments.greatest, high - 5e-4 * width, 5.001e-4 * width);
    EXPECT_NEAR(moments.mean, (low + high) / 2, 0.007 * width);
    EXPECT_NEAR(moments.kurtosis, 1.8, 0.03);
  };
  expect_uniform("init { type: kUniform }", -1, 1);
  expect_uniform("init { type: kUniform value: 2 low: 1 high: 4 }", 2, 8);
  expect_uniform("init { type: kUniformSqrtFanIn value: 2 }", -0.2, 0.2);
  expect_uniform("init { type: kUniformSqrtFanInOut low: 0 }", 0, 0.05);
  expect_uniform("", -0.1, 0.1);  // A variance of 1 / 300.
}

TEST(InitializerTest, GaussianOnesHaveTheirMoments) {
  const auto expect_normal = [](const std::string& settings, double mean, double deviation) {
    SCOPED_TRACE(settings);
    const Moments moments(Initial(settings));
    EXPECT_NEAR(moments.mean, mean, 0.025 * deviation);
    EXPECT_NEAR(moments.deviation, deviation, 0.02 * deviation);
    EXPECT_NEAR(moments.kurtosis, 3, 0.12);
  };
  expect_normal("init { type: kGaussian value: 2 mean: 3 std: 0.5 }", 6, 1);
  expect_normal("init { type: kGaussianSqrtFanIn std: 2 }", 0, 2 / std::sqrt(300));
}

TEST(InitializerTest, TheConstantIsOneByDefault) {
  EXPECT_THAT(Initial("init { type: kConstant }"), testing::Each(1));
  EXPECT_THAT(Initial("init { type: kConstant value: -2 }"), testing::Each(-2));
}

TEST(InitializerTest, ValuesFollowFromTheSeed) {
  EXPECT_EQ(Initial("", "seed: 5"), Initial("", "seed: 5"));
  EXPECT_NE(Initial("", "seed: 5"), Initial("", "seed: 6"));
}

TEST(UpdateErrorTest, NamesWhatIsMissingOrUnknown) {
  const std::string rate = "learning_rate { type: kFixed }";
  EXPECT_BAD_INPUT(Initial("init { }"), "test.conf:3", "initialiser needs a `type`", "kGaussian");
  EXPECT_BAD_INPUT(Initial("", "updater { type: kSGD }"), "test.conf:5", "learning rate");
  EXPECT_BAD_INPUT(Initial("", "updater { user_type: 'kAdan' " + rate + "}"), "'kAdam'");
  EXPECT_BAD_INPUT(Initial("", "updater { type: kSGD learning_rate { } }"), "kFixedStep");
}

}  // namespace
}  // namespace lionet
