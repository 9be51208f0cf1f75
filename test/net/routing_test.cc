// The layers that move values without changing them: crops, slices and joins; and kDummy.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "net/probe.h"
#include "support/devices.h"
#include "support/errors.h"

namespace lionet {
namespace {

using Floats = std::vector<float>;

// An input whose samples all count 0, 1, 2, ..., channels-last if they are images.
const Registration<Layer> kCounting({"TestCounting"}, {[](LayerContext& layer) {
                                      const auto& sizes = layer.conf().store_conf().shape();
                                      Shape shape(sizes.begin(), sizes.end());
                                      Floats numbers(ElementCount(shape));
                                      std::iota(numbers.begin(), numbers.end(), 0.0F);
                                      const Value sample = Constant(layer.graph(), shape, numbers);
                                      shape.insert(shape.begin(), layer.rows());
                                      const Tensor x{Broadcast(sample, shape)};
                                      return shape.size() == 4 ? AsImage(x) : x;
                                    }});

std::string Counting(int batch, const std::string& shape) {
  return fmt::format(
      R"(layer {{ name: "data" user_type: "TestCounting" store_conf {{ batchsize: {} shape: {} }} }})",
      batch, shape);
}

std::string Preprocessed(int batch, const std::string& shape, const std::string& settings) {
  return Counting(batch, shape) +
         R"(layer { name: "it" type: kImagePreprocess srclayers: "data" rgbimage_conf {)" +
         settings + "}}" + Probe("it");
}

// How often each sample of `size` values occurs.
std::map<Floats, int> Tally(const Floats& values, int64_t size) {
  std::map<Floats, int> counts;
  for (auto first = values.begin(); first != values.end(); first += size) {
    ++counts[{first, first + size}];
  }
  return counts;
}

class PreprocessTest : public EachDeviceTest {};

TEST_P(PreprocessTest, TrainingTakesEveryCutAboutEquallyOften) {
  const auto counts = Tally(
      Probed(Preprocessed(1200, "[3, 4]", "cropsize: 2 mirror: true"), {.device = GetParam()}), 4);
  std::set<Floats> cuts;
  for (const float corner : {0.0F, 1.0F, 2.0F, 4.0F, 5.0F, 6.0F}) {
    cuts.insert({corner, corner + 1, corner + 4, corner + 5});
    cuts.insert({corner + 1, corner, corner + 5, corner + 4});
  }
  EXPECT_EQ(counts.size(), cuts.size());
  for (const auto& [cut, count] : counts) {
    EXPECT_TRUE(cuts.contains(cut));
    EXPECT_NEAR(count, 100, 40);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, PreprocessTest, testing::ValuesIn(DeviceKinds()),
                         EachDeviceTest::Name);

TEST(RoutingTest, EvaluationCropsTheCentreAndNeverFlips) {
  const Floats seen = Probed(Preprocessed(1, "[2, 4, 5]", "cropsize: 2 mirror: true scale: 2"),
                             {.phase = kTest, .files = true});
  EXPECT_EQ(seen, (Floats{12, 14, 22, 24, 52, 54, 62, 64}));
}

TEST(RoutingTest, FlipsAreFairWithoutACrop) {
  for (const std::string crop : {"", "cropsize: 2"}) {
    auto counts = Tally(Probed(Preprocessed(1000, "[1, 2, 2]", "mirror: true " + crop)), 4);
    EXPECT_NEAR((counts[{0, 1, 2, 3}]), 500, 60);
    EXPECT_EQ((counts[{0, 1, 2, 3}] + counts[{1, 0, 3, 2}]), 1000);
  }
}

std::string Sliced(const std::string& settings) {
  return R"(layer { name: "cut" type: kSlice srclayers: "data" slice_conf {)" + settings + "}}";
}

std::string Joined(const std::string& sources, const std::string& settings) {
  return fmt::format(R"(layer {{ name: "it" type: kConcate srclayers: {} concate_conf {{ {} }} }})",
                     sources, settings) +
         Probe("it");
}

TEST(RoutingTest, SlicesGoToConsumersByDepthThenInFileOrder) {
  const std::string layers = Counting(1, "6") + Sliced("slice_dim: 1 num_slices: 3") +
                             Joined(R"(["cut", "second", "first"])", "concate_dim: 1") + R"(
      layer { name: "first" type: kSplit srclayers: "cut" }
      layer { name: "second" type: kDummy srclayers: "cut" })";
  EXPECT_EQ(Probed(layers), (Floats{4, 5, 2, 3, 0, 1}));
}

TEST(RoutingTest, AxesOfImagesAreTheJobs) {
  const auto first_half = [](int dim) {
    return Probed(Counting(1, "[2, 2, 2]") +
                  Sliced(fmt::format("slice_dim: {} num_slices: 2", dim)) + Probe("cut"));
  };
  EXPECT_EQ(first_half(1), (Floats{0, 1, 2, 3}));
  EXPECT_EQ(first_half(2), (Floats{0, 1, 4, 5}));
  EXPECT_EQ(first_half(3), (Floats{0, 2, 4, 6}));
  EXPECT_EQ(Probed(Counting(1, "[2, 1, 2]") + Sliced("slice_dim: 3 num_slices: 2") +
                   Joined(R"(["data", "cut"])", "concate_dim: 3")),
            (Floats{0, 1, 0, 2, 3, 2}));
}

TEST(RoutingTest, ALossOnHalfOfTheBatchIsAMeanOverThatHalf) {
  NetRunner net("neuralnet {" + Counting(4, "2") + Sliced("num_slices: 2") + R"(
      layer { name: "fit" type: kInnerProduct srclayers: "cut" innerproduct_conf { num_output: 2 }
              param { init { type: kConstant value: 0 } } }
      layer { name: "loss" type: kEuclideanLoss srclayers: ["fit", "cut"] } })");
  net.Run();
  EXPECT_EQ(net.Gradient("fit.bias"), (Floats{0, -1}));
  EXPECT_EQ(net.net().metrics[0].positions, 0.5);
}

TEST(RoutingTest, DummyGivesUniformValuesAndGradients) {
  const std::string job = R"(neuralnet {
      layer { name: "data" type: kDummy dummy_conf { input: true shape: [2, 500] } }
      layer { name: "it" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 500 } }
      layer { name: "end" type: kDummy srclayers: "it" dummy_conf { output: true } })" +
                          Probe("data") + "}";
  NetRunner net(job);
  net.Run();
  const auto mean = [](const Floats& x) {
    return std::accumulate(x.begin(), x.end(), 0.0) / x.size();
  };
  EXPECT_NEAR(mean(net.Metric("probe")), 0.5, 0.04);
  EXPECT_NEAR(mean(net.Gradient("it.bias")), 1, 0.08);  // The sum of two rows.
}

TEST(RoutingTest, RefusesWhatDoesNotFit) {
  const std::string data = Counting(4, "6");
  EXPECT_BAD_INPUT(Probed(data + Sliced("num_slices: 2") + Probe("cut"), {.batch_shards = 2}),
                   "`slice_dim: 0`", "batch_shards");
  EXPECT_BAD_INPUT(Probed(data + Joined(R"(["data", "data"])", ""), {.batch_shards = 2}),
                   "`concate_dim: 0`", "batch_shards");
  EXPECT_BAD_INPUT(Probed(data + Sliced("slice_dim: 1 num_slices: 4")), "must divide the 6");
  EXPECT_BAD_INPUT(Probed(data + Sliced("slice_dim: 2")), "`slice_dim: 2`", "last axis");
  EXPECT_BAD_INPUT(Probed(data + Sliced("slice_dim: 1 num_slices: 2") +
                          Joined(R"(["cut", "cut", "cut"])", "concate_dim: 1")),
                   "consumer 3 of 'cut'", "2 parts");
  EXPECT_BAD_INPUT(Probed(data + Joined(R"(["data", "data"])", "num_concates: 3")), "2 sources");
  EXPECT_BAD_INPUT(
      Probed(data + Sliced("slice_dim: 1 num_slices: 2") + Joined(R"(["data", "cut"])", "")), "4x6",
      "4x3");
  EXPECT_BAD_INPUT(Probed(Preprocessed(1, "[3, 4]", "cropsize: 4")), "`cropsize: 4`", "3x4");
  EXPECT_BAD_INPUT(Probed(R"(layer { name: "d" type: kDummy dummy_conf { input: true } })"),
                   "shape");
}

}  // namespace
}  // namespace lionet
