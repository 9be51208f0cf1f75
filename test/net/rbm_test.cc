// Contrastive divergence, against plain loops that take the same random numbers.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "net/probe.h"
#include "support/devices.h"
#include "support/errors.h"

namespace lionet {
namespace {

using Doubles = std::vector<double>;

constexpr size_t kRows = 3;
constexpr size_t kVisible = 5;
constexpr size_t kHidden = 4;

std::string RbmJob(const std::string& algorithm, const std::string& hidden = "",
                   const std::string& tie = R"(share_from: "w")") {
  return fmt::format(R"(train_one_batch {{ {} }} neuralnet {{
      layer {{ name: "data" type: kInput store_conf {{ batchsize: 3 shape: 2 }} }}
      layer {{ name: "below" type: kInnerProduct srclayers: "data"
               innerproduct_conf {{ num_output: 5 }} }}
      layer {{ name: "squash" type: kSigmoid srclayers: "below" }}
      layer {{ name: "drop" type: kDropout srclayers: "squash" }}
      layer {{ name: "vis" type: kRBMVis srclayers: ["drop", "hid"] rbm_conf {{ hdim: 4 }}
               param {{ name: "w" }} param {{ name: "a" }} }}
      layer {{ name: "hid" type: kRBMHid srclayers: "vis" rbm_conf {{ hdim: 4 {} }}
               param {{ {} }} param {{ name: "b" }} }}
      {} }})",
                     algorithm, hidden, tie, Probe("squash"));
}

// One row's chain.
class Chain {
 public:
  Chain(const NetRunner& net, size_t row, bool gaussian)
      : w_(net.Get("w")), a_(net.Get("a")), b_(net.Get("b")), row_(row), gaussian_(gaussian) {}

  Doubles Hidden(const Doubles& v) const {
    Doubles h = Times(v, w_);
    for (size_t j = 0; j < kHidden; ++j) h[j] = gaussian_ ? h[j] + b_[j] : Logistic(h[j] + b_[j]);
    return h;
  }

  Doubles Visible(const Doubles& h) {
    Doubles v(a_.begin(), a_.end());
    for (size_t j = 0; j < kHidden; ++j) {
      const double u = Uniform(draws_, j);
      const double sample = gaussian_
                                ? h[j] + std::sqrt(-2 * std::log(1 - u)) *
                                             std::cos(2 * std::numbers::pi * Uniform(draws_ + 1, j))
                                : static_cast<double>(u < h[j]);
      for (size_t i = 0; i < kVisible; ++i) v[i] += sample * w_[j * kVisible + i];
    }
    draws_ += gaussian_ ? 2 : 1;
    std::ranges::transform(v, v.begin(), Logistic);
    return v;
  }

 private:
  static double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

  // The hidden layer's draw in step 0, as Draw and Batches define it.
  double Uniform(uint64_t draw, size_t unit) const {
    const uint64_t key = RandomStream(0).Fork("kTrain").Fork("draws").Fork(uint64_t{0}).key();
    return UnitInterval(Threefry(key ^ RandomStream(draw).Fork("hid").key(), unit, row_)[0]);
  }

  std::vector<float> w_;
  std::vector<float> a_;
  std::vector<float> b_;
  size_t row_;
  bool gaussian_;
  uint64_t draws_ = 0;
};

class RbmTest : public EachDeviceTest {
 protected:
  static void Check(int cd_k, bool gaussian) {
    NetRunner net(RbmJob(fmt::format("alg: kCD cd_conf {{ cd_k: {} }}", cd_k),
                         gaussian ? "gaussian: true" : ""),
                  {.device = GetParam()});
    Randomize(net);
    net.Run();
    const std::vector<float> data = net.Metric("probe");
    Doubles dw(kHidden * kVisible);
    Doubles da(kVisible);
    Doubles db(kHidden);
    Doubles errors(kRows);
    for (size_t row = 0; row < kRows; ++row) {
      Chain chain(net, row, gaussian);
      const Doubles v0(&data[row * kVisible], &data[row * kVisible] + kVisible);
      const Doubles h0 = chain.Hidden(v0);
      Doubles v = chain.Visible(h0);
      for (size_t i = 0; i < kVisible; ++i) errors[row] += std::pow(v0[i] - v[i], 2);
      for (int round = 1; round < cd_k; ++round) v = chain.Visible(chain.Hidden(v));
      const Doubles h = chain.Hidden(v);
      for (size_t i = 0; i < kVisible; ++i) da[i] += (v[i] - v0[i]) / kRows;
      for (size_t j = 0; j < kHidden; ++j) {
        db[j] += (h[j] - h0[j]) / kRows;
        for (size_t i = 0; i < kVisible; ++i) {
          dw[j * kVisible + i] += (h[j] * v[i] - h0[j] * v0[i]) / kRows / 2;
        }
      }
    }
    ExpectNear(net.Gradient("w"), dw);
    ExpectNear(net.Gradient("a"), da);
    ExpectNear(net.Gradient("b"), db);
    ExpectNear(net.Metric("loss"), errors);
    EXPECT_EQ(net.parameter("below.weight").rule, Parameter::Rule::kFixed);
  }
};

TEST_P(RbmTest, BinaryUnitsMatchPlainLoops) {
  Check(0, false);
  Check(3, false);
}

TEST_P(RbmTest, GaussianUnitsMatchPlainLoops) { Check(2, true); }

INSTANTIATE_TEST_SUITE_P(Devices, RbmTest, testing::ValuesIn(DeviceKinds()), EachDeviceTest::Name);

TEST(RbmInputTest, RefusesAMisbuiltMachine) {
  const auto edited = [](const std::string& from, const std::string& to) {
    std::string job = RbmJob("alg: kCD");
    return job.replace(job.find(from), from.size(), to);
  };
  EXPECT_BAD_INPUT(NetRunner(RbmJob("alg: kBP")), "'vis'", "alg: kCD");
  EXPECT_BAD_INPUT(NetRunner(RbmJob("alg: kCD", "", R"(name: "own")")), "'hid'", "share_from");
  EXPECT_BAD_INPUT(NetRunner(RbmJob(R"(user_alg: "mine")")), "user_alg", "kCD");
  EXPECT_BAD_INPUT(NetRunner(RbmJob("alg: kCD cd_conf { cd_k: 1001 }")), "cd_k", "1000");
  EXPECT_BAD_INPUT(NetRunner(edited("hdim: 4", "hdim: 3")), "'w'", "4x5", "3x5");
  EXPECT_BAD_INPUT(NetRunner(edited(R"(["drop", "hid"])", R"(["hid", "drop"])")),
                   "its data, then its kRBMHid");
  EXPECT_BAD_INPUT(NetRunner(R"(train_one_batch { alg: kCD } neuralnet {
      layer { name: "data" type: kInput store_conf { batchsize: 3 shape: 2 } })" +
                             Probe("data") + "}"),
                   "kCD", "no kRBMVis");
}

}  // namespace
}  // namespace lionet
