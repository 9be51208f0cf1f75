// Frozen and tied parameters, the net's defaults, and the initialisers that depend on fans.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/passes.h"
#include "net/net_runner.h"
#include "support/errors.h"
#include "support/moments.h"

namespace lionet {
namespace {

std::string NetOf(const std::string& layers) {
  return R"(neuralnet { layer { name: "data" type: kInput store_conf { batchsize: 4 shape: [20, 5, 5] } })" +
         layers + "layer { type: kSoftmaxLoss } }";
}

std::string Dense(const std::string& name, int outputs, const std::string& more = "") {
  return "layer { name: '" + name +
         "' type: kInnerProduct innerproduct_conf { num_output: " + std::to_string(outputs) + "}" +
         more + "}";
}

int64_t Products(const NetRunner& net) {
  return std::ranges::count_if(Prune(net.net().graph).nodes, [](const Node& node) {
    return std::get_if<op::MatMul>(node.As<Op>()) != nullptr;
  });
}

TEST(FrozenTest, ALayerCostsNoGradientButPassesOnThatOfEarlierOnes) {
  const auto net = [](const std::string& first, const std::string& second) {
    return NetRunner(NetOf(Dense("a", 3, first) + Dense("b", 3, second) + Dense("c", 2)));
  };
  NetRunner free = net("", "");
  NetRunner middle = net("", "frozen: true");
  EXPECT_EQ(Products(free), 3 + 3 + 2);  // Forward, by the weights, and by the inputs.
  EXPECT_EQ(Products(middle), 3 + 2 + 2);
  EXPECT_EQ(Products(net("frozen: true", "frozen: true")), 3 + 1);
  EXPECT_EQ(middle.parameter("b.bias").rule, Parameter::Rule::kFixed);
  EXPECT_EQ(middle.net().graph.outputs.size() + 2, free.net().graph.outputs.size());
  free.Run();
  middle.Run();
  EXPECT_EQ(middle.Gradient("a.weight"), free.Gradient("a.weight"));

  const NetRunner part = net("param { frozen: true }", "");
  EXPECT_EQ(part.parameter("a.weight").rule, Parameter::Rule::kFixed);
  EXPECT_EQ(part.parameter("a.bias").rule, Parameter::Rule::kUpdater);
  EXPECT_BAD_INPUT(NetRunner(NetOf(Dense("a", 3, "frozen: true"))), "every parameter is frozen");
}

TEST(FrozenTest, ABatchNormComputesAsInEvaluationAndKeepsItsStatistics) {
  const std::string layers =
      NetOf("layer { name: 'bn' type: kBatchNorm frozen: true }" + Dense("a", 2));
  NetRunner frozen(layers);
  NetRunner plain(NetOf(Dense("a", 2)));
  frozen.Set("bn.running_var", std::vector<float>(20, 4 - 1e-5F));
  frozen.Set("bn.weight", std::vector<float>(20, 2));
  frozen.Run();
  plain.Run();
  EXPECT_THAT(frozen.Metric("loss"),
              testing::Pointwise(testing::FloatNear(1e-5), plain.Metric("loss")));
  EXPECT_EQ(frozen.parameter("bn.running_mean").rule, Parameter::Rule::kFixed);
  EXPECT_EQ(frozen.plan().table().WeightCount(), plain.plan().table().WeightCount() + 40);
}

TEST(FrozenTest, OneFrozenUseFreezesATiedParameter) {
  const NetRunner net(NetOf(Dense("a", 3) + Dense("b", 3) +
                            Dense("c", 3, "frozen: true param { share_from: 'b.weight' }")));
  EXPECT_EQ(net.parameter("b.weight").rule, Parameter::Rule::kFixed);
  EXPECT_EQ(net.parameter("b.bias").rule, Parameter::Rule::kUpdater);
}

TEST(ShareFromTest, AnUnnamedParameterMustComeFirst) {
  EXPECT_BAD_INPUT(
      NetRunner(NetOf(Dense("a", 3, "param { share_from: 'b.weight' }") + Dense("b", 3))),
      "'b.weight'", "earlier layer");
  EXPECT_BAD_INPUT(
      NetRunner(NetOf(Dense("a", 3) + Dense("b", 3, "param { share_from: 'a.weight' }"))), "3x3",
      "3x500");
}

TEST(NetDefaultsTest, ApplyByKindUnlessAParameterSaysOtherwise) {
  const NetRunner net(NetOf(R"(weight_defaults { lr_scale: 3 init { type: kConstant value: 7 } }
      bias_defaults { wd_scale: 0 init { type: kConstant value: 5 } }
      layer { name: "bn" type: kBatchNorm })" +
                            Dense("a", 2, "param { wd_scale: 2 }") +
                            Dense("b", 2, "param { init { type: kConstant } }")));
  const std::map<std::string, float> starts = {{"a.weight", 7},  {"b.weight", 1},
                                               {"a.bias", 5},    {"bn.bias", 5},
                                               {"bn.weight", 1}, {"bn.running_mean", 0}};
  for (const auto& start : starts) {
    EXPECT_THAT(net.Get(start.first), testing::Each(start.second)) << start.first;
  }
  EXPECT_EQ(net.parameter("a.weight").conf->lr_scale(), 3);
  EXPECT_EQ(net.parameter("a.weight").conf->wd_scale(), 2);
  EXPECT_EQ(net.parameter("bn.weight").conf->wd_scale(), 0);
}

TEST(InitializerTest, HeAndXavierCountTheInputsAndOutputsOfEachKindOfLayer) {
  struct Kind {
    const char* layer;
    double in;
    double out;
  };
  for (const Kind& kind : {
           Kind{"kInnerProduct innerproduct_conf { num_output: 40 }", 500, 40},
           Kind{"kInnerProduct innerproduct_conf { num_output: 40 transpose: true }", 500, 40},
           Kind{"kConvolution convolution_conf { num_filters: 100 }", 180, 900},
           Kind{"kTransposedConvolution convolution_conf { num_filters: 100 }", 180, 900},
       }) {
    const auto expect = [&](const std::string& init, double variance, double kurtosis) {
      const Job job = TestJob(NetOf(std::string("layer { type: ") + kind.layer +
                                    " param { init { type: " + init + " } } }"));
      const TrainingPlan plan(job, {Task::kBench, {}});
      const Parameter& weight = plan.table().parameters()[0];
      std::vector<float> values(ElementCount(weight.spec.shape));
      Initialize(job, weight, values);
      const Moments moments(values);
      EXPECT_NEAR(moments.deviation / std::sqrt(variance), 1, 0.025) << kind.layer << init;
      EXPECT_NEAR(moments.kurtosis, kurtosis, 0.15) << kind.layer << init;
    };
    expect("kHeNormal", 2 / kind.in, 3);
    expect("kHeUniform fan: FAN_OUT", 2 / kind.out, 1.8);
    expect("kXavierNormal value: 2", 8 / (kind.in + kind.out), 3);
    expect("kXavierUniform", 2 / (kind.in + kind.out), 1.8);
  }
}

TEST(InitializerTest, AnOrthogonalMatrixHasOrthonormalRowsOrColumns) {
  constexpr int kInputs = 12;
  for (const int outputs : {5, kInputs, 30}) {
    const std::vector<float> w =
        NetRunner(NetOf(Dense("a", kInputs) +
                        Dense("b", outputs, "param { init { type: kOrthogonal value: 2 } }")))
            .Get("b.weight");
    const auto at = [&](int vector, int k) {
      return outputs <= kInputs ? w[vector * kInputs + k] : w[k * kInputs + vector];
    };
    for (int i = 0; i < std::min(outputs, kInputs); ++i) {
      for (int j = 0; j <= i; ++j) {
        double dot = 0;
        for (int k = 0; k < std::max(outputs, kInputs); ++k) dot += at(i, k) * at(j, k);
        EXPECT_NEAR(dot, i == j ? 4 : 0, 1e-5) << outputs;
      }
    }
  }
}

}  // namespace
}  // namespace lionet
