#include "net/probe.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace lionet {
namespace {

const Registration<Layer> kProbe({"TestOnlooker"}, {[](LayerContext& layer) {
                                   const Tensor x = ChannelsFirst(layer.Source(0));
                                   layer.AddMetric("probe", x.value);
                                   layer.AddObjective(layer.Parameter({"unit", {1}}));
                                   return x;
                                 }});

}  // namespace

std::string Probe(const std::string& source, const std::string& settings) {
  return fmt::format(R"(layer {{ name: "probe" user_type: "TestOnlooker" srclayers: "{}" {} }})",
                     source, settings);
}

std::vector<float> Probed(const std::string& layers, const NetRunnerOptions& options) {
  NetRunner net("test_steps: 1 neuralnet {" + layers + "}", options);
  net.Run();
  return net.Metric("probe");
}

void Randomize(NetRunner& net) {
  for (const Parameter& parameter : net.plan().table().parameters()) {
    const RandomStream random = RandomStream(1).Fork(parameter.name);
    std::vector<float> values(ElementCount(parameter.spec.shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = 2 * random.Uniform(i) - 1;
    net.Set(parameter.name, values);
  }
}

std::vector<double> Times(const std::vector<double>& x, const std::vector<float>& w) {
  std::vector<double> y(w.size() / x.size());
  for (size_t i = 0; i < w.size(); ++i) y[i / x.size()] += w[i] * x[i % x.size()];
  return y;
}

void ExpectNear(const std::vector<float>& actual, const std::vector<double>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_NEAR(actual[i], expected[i], 1e-5) << "at " << i;
}

}  // namespace lionet
