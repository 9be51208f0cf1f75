// Time steps: how they connect, what the cells compute, and generating one step at a time.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "graph/passes.h"
#include "net/probe.h"
#include "predict/text_model.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

// The indices of each time step, as one number a sample.
const Registration<Layer> kNumbers({"TestNumbers"}, {[](LayerContext& layer) {
                                     return Tensor{Reshape(layer.Indices(0, 0, 99) * 1, {-1, 1})};
                                   }});

// Three time steps of two rows, which read 1 2 3 (4) and 5 6 7 (0).
class Sequences {
 protected:
  std::string Net(const std::string& layers) const {
    return fmt::format(
        R"(unroll_len: 3
           layer {{ name: "text" type: kCharRNN
                    char_rnn_conf {{ path: "{}" unroll_len: 3 batchsize: 2 }} }}
           layer {{ name: "next" type: kRNNLabel srclayers: "text" }}
           layer {{ name: "x" user_type: "TestNumbers" srclayers: "text" }} {})",
        text_.string(), layers);
  }
  Floats Seen(const std::string& layers) const { return Probed(Net(layers), {.files = true}); }

  TempDir folder_;
  std::filesystem::path text_ = folder_.Write("text", "bcdefgha");
};

class ConnectionTest : public testing::Test, protected Sequences {};

TEST_F(ConnectionTest, OneToOneReadsTheSameStepLessTheShift) {
  EXPECT_EQ(Seen(Probe("x")), (Floats{1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(Seen(Probe("next")), (Floats{2, 6, 3, 7, 4, 0}));
  EXPECT_EQ(Seen(Probe("x", "shift: 1")), (Floats{0, 0, 1, 5, 2, 6}));
  EXPECT_EQ(Seen(Probe("x", "shift: 1 unroll_len: 4")), (Floats{0, 0, 1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(Seen(Probe("x", "shift: 7")), Floats(6, 0));
  EXPECT_EQ(Seen(Probe("x", "unroll_len: 2")), (Floats{1, 5, 2, 6}));
}

TEST_F(ConnectionTest, FirstToLastReadsTheLastStepOnce) {
  const std::string last = "unroll_conn_type: kUnrollFirstToLast";
  EXPECT_EQ(Seen(Probe("x", last)), (Floats{3, 7, 0, 0, 0, 0}));
  EXPECT_EQ(Seen(Probe("x", last + " unroll_len: 1")), (Floats{3, 7}));
}

TEST_F(ConnectionTest, OneToAllGivesEachStepAsASourceAndCustomizedNone) {
  const std::string join = R"(
      layer { name: "join" type: kConcate srclayers: ["next", "x"] unroll_len: 2
              unroll_conn_type: [kUnrollCustomized, kUnrollOneToAll]
              concate_conf { concate_dim: 1 num_concates: 3 } })";
  EXPECT_EQ(Seen(join + Probe("join", "unroll_len: 2")),
            (Floats{1, 2, 3, 5, 6, 7, 1, 2, 3, 5, 6, 7}));
}

TEST_F(ConnectionTest, IndicesThatTheNetComputedActAsThoseOfTheInput) {
  const auto embedded = [&](const std::string& source) {
    return Seen(fmt::format(R"(layer {{ name: "copy" type: kSplit srclayers: "text" unroll_len: 1 }}
                               layer {{ name: "e" type: kEmbedding srclayers: {}
                                        embedding_conf {{ vocab_size: 8 feature_dim: 2 }} }})",
                            source) +
                Probe("e"));
  };
  const Floats shifted = embedded(R"("text" shift: 1)");
  EXPECT_EQ(Floats(shifted.begin(), shifted.begin() + 4), Floats(4, 0));
  EXPECT_EQ(embedded(R"("x" shift: 1)"), shifted);
  const Floats plain = embedded(R"("copy" unroll_conn_type: kUnrollOneToAll)");
  EXPECT_EQ(Floats(plain.begin(), plain.end() - 4), Floats(shifted.begin() + 4, shifted.end()));
}

TEST_F(ConnectionTest, GradientsAreSummedOverTimeAndMetricsAveraged) {
  NetRunner net("neuralnet {" + Net(R"(
      layer { name: "scores" type: kInnerProduct srclayers: "x" innerproduct_conf { num_output: 8 } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "next"] })") +
                    "}",
                {.files = true});
  net.Set("scores.weight", Floats(8, 0));
  net.Run();
  // Three steps of p = 1/8, less half of a count of the labels 2 3 4 and 6 7 0.
  const double hit = 0.375 - 0.5;
  ExpectNear(net.Gradient("scores.bias"), {hit, 0.375, hit, hit, hit, 0.375, hit, hit});
  ExpectNear(net.Metric("loss"), Doubles(6, std::log(8.0)));
  EXPECT_EQ(net.net().metrics[0].positions, 3);
}

TEST_F(ConnectionTest, DropoutDiffersByStepAndNotByTheSplit) {
  const std::string job = "neuralnet {" +
                          Net(R"(
      layer { name: "ones" type: kInnerProduct srclayers: "x" innerproduct_conf { num_output: 64 }
              param { init { type: kConstant value: 0 } } param { init { type: kConstant } } }
      layer { name: "drop" type: kDropout srclayers: "ones" })" +
                              Probe("drop")) +
                          "}";
  NetRunner whole(job);
  whole.Run();
  const Floats all = whole.Metric("probe");
  NetRunner halves(job, {.batch_shards = 2});
  std::set<Floats> masks;
  for (int row = 0; row < 2; ++row) {
    halves.Run(0, row);
    const Floats half = halves.Metric("probe");
    for (int64_t step = 0; step < 3; ++step) {
      const Floats mask(&half[step * 64], &half[step * 64] + 64);
      EXPECT_TRUE(std::equal(mask.begin(), mask.end(), &all[(step * 2 + row) * 64]));
      masks.insert(mask);
    }
  }
  EXPECT_EQ(masks.size(), 6);
}

TEST_F(ConnectionTest, RefusesWhatCannotBeWired) {
  const auto gru = [](const std::string& settings) {
    return R"(layer { name: "g" type: kGRU gru_conf { dim_hidden: 2 } )" + settings + "}";
  };
  EXPECT_BAD_INPUT(Seen(Probe("x", "unroll_len: 4")), "4 time steps", "'x' has 3");
  EXPECT_BAD_INPUT(Seen(Probe("x", "unroll_len: 65537")), "unroll_len", "65536");
  EXPECT_BAD_INPUT(Seen(Probe("x", "unroll_conn_type: kUnrollOneToAll")), "kUnrollOneToAll", "3");
  EXPECT_BAD_INPUT(Seen(Probe("x", "unroll_conn_type: kUnrollCustomized")), "connects nothing");
  EXPECT_BAD_INPUT(Seen(Probe("x", "unroll_conn_type: kUnrollFirstToLast shift: 1")), "`shift`");
  EXPECT_BAD_INPUT(Seen(gru(R"(srclayers: ["x", "g"] shift: [0, 1])")), "circle", "kLSTM");
  EXPECT_BAD_INPUT(Seen(gru(R"(srclayers: ["x", "x"])")), "kUnrollFirstToLast");
  EXPECT_BAD_INPUT(Seen(gru(R"(srclayers: ["x", "x"]
                               unroll_conn_type: [kUnrollOneToOne, kUnrollFirstToLast])")),
                   "`dim_hidden` is 2");
  EXPECT_BAD_INPUT(Seen(gru(R"(srclayers: "x" param: [{}, {}, {}, {}, {}, {}, {}])")), "6", "9");
  EXPECT_BAD_INPUT(Seen(R"(layer { name: "l" type: kRNNLabel srclayers: "text" unroll_len: 4
                                   unroll_conn_type: kUnrollOneToAll })"),
                   "need 5 values", "'text' has 4");
  EXPECT_BAD_INPUT(Seen(R"(layer { name: "l" type: kSoftmaxLoss srclayers: ["x", "text"] })"),
                   "kRNNLabel");
  EXPECT_BAD_INPUT(
      Seen(R"(layer { name: "l" type: kSoftmaxLoss srclayers: ["x", "next"] shift: [0, 1] })"),
      "no label");
  EXPECT_BAD_INPUT(Seen(R"(layer { name: "o" type: kCharRNNOutput srclayers: "x" })"),
                   "kCharRNNOutput", "lionet generate");
}

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

class CellTest : public EachDeviceTest, protected Sequences {
 protected:
  static constexpr size_t kHidden = 3;

  struct Drive {
    Doubles input;  // x W^T + b
    Doubles state;  // h U^T
    double operator[](size_t i) const { return input[i] + state[i]; }
  };
  static Drive Gate(const NetRunner& net, const std::string& gate, double x, const Doubles& h) {
    Drive drive{Times({x}, net.Get("cell.W" + gate)), Times(h, net.Get("cell.U" + gate))};
    for (size_t i = 0; i < kHidden; ++i) drive.input[i] += net.Get("cell.b" + gate)[i];
    return drive;
  }

  // `step` takes a row's x, and updates its h and c.
  template <typename Step>
  void Check(const std::string& settings, const Step& step) {
    NetRunner net(
        "neuralnet {" +
            Net(R"(layer { name: "cell" srclayers: "x" )" + settings + "}" + Probe("cell")) + "}",
        {.device = GetParam(), .files = true});
    Randomize(net);
    net.Run();
    std::vector<Doubles> h(2, Doubles(kHidden));
    std::vector<Doubles> c = h;
    Doubles expected;
    for (int t = 0; t < 3; ++t) {
      for (int row = 0; row < 2; ++row) {
        step(net, 1 + 4 * row + t, h[row], c[row]);
        expected.insert(expected.end(), h[row].begin(), h[row].end());
      }
    }
    ExpectNear(net.Metric("probe"), expected);
  }
};

TEST_P(CellTest, GruMatchesPlainLoops) {
  Check("type: kGRU gru_conf { dim_hidden: 3 }",
        [](const NetRunner& net, double x, Doubles& h, Doubles& /*c*/) {
          const Drive z = Gate(net, "z", x, h);
          const Drive r = Gate(net, "r", x, h);
          const Drive c = Gate(net, "c", x, h);
          for (size_t i = 0; i < kHidden; ++i) {
            const double candidate = std::tanh(c.input[i] + Logistic(r[i]) * c.state[i]);
            h[i] = Logistic(z[i]) * h[i] + (1 - Logistic(z[i])) * candidate;
          }
        });
}

TEST_P(CellTest, LstmMatchesPlainLoops) {
  Check("type: kLSTM lstm_conf { dim_hidden: 3 }",
        [](const NetRunner& net, double x, Doubles& h, Doubles& c) {
          const Drive in = Gate(net, "i", x, h);
          const Drive f = Gate(net, "f", x, h);
          const Drive g = Gate(net, "g", x, h);
          const Drive o = Gate(net, "o", x, h);
          for (size_t i = 0; i < kHidden; ++i) {
            c[i] = Logistic(f[i]) * c[i] + Logistic(in[i]) * std::tanh(g[i]);
            h[i] = Logistic(o[i]) * std::tanh(c[i]);
          }
        });
}

TEST_P(CellTest, GeneratingStepByStepGivesTheUnrolledScores) {
  const std::string job = "test_steps: 1 neuralnet {" +
                          Net(R"(
      layer { name: "gru" type: kGRU srclayers: "x" gru_conf { dim_hidden: 3 } }
      layer { name: "drop" type: kDropout srclayers: "gru" }
      layer { name: "lstm" type: kLSTM srclayers: "drop" shift: 1 lstm_conf { dim_hidden: 3 } }
      layer { type: kPositionEmbedding }
      layer { type: kInnerProduct innerproduct_conf { num_output: 12 } }
      layer { type: kAttention attention_conf { num_heads: 2 causal: true dropout_ratio: 0.5 } }
      layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 8 } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "next"] })" +
                              Probe("scores")) +
                          "}";
  NetRunner unrolled(job, {.phase = kTest, .files = true});
  Randomize(unrolled);
  unrolled.Run();
  const Floats scores = unrolled.Metric("probe");

  const Job parsed = TestJob(job);
  const std::unique_ptr<TrainingPlan> plan = BuildTextModel(parsed);
  Device device = OpenTestDevice(GetParam());
  TextModel text(*plan, device, [&](const Parameter& parameter) -> RangeReader {
    return [whole = unrolled.Get(parameter.name)](int64_t first, std::span<float> values) {
      std::copy_n(whole.begin() + first, values.size(), values.begin());
    };
  });
  for (int64_t t = 0; t < 3; ++t) {
    ExpectNear(text.Read(std::vector{static_cast<int32_t>(1 + t)}),
               Doubles(&scores[t * 16], &scores[t * 16 + 8]));
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, CellTest, testing::ValuesIn(DeviceKinds()), EachDeviceTest::Name);

TEST_F(ConnectionTest, ACellGoesOnFromTheLastStateOfAnother) {
  const auto gru = [](const std::string& name, const std::string& settings) {
    std::string layer = fmt::format(
        R"(layer {{ name: "{}" type: kGRU gru_conf {{ dim_hidden: 2 }} {})", name, settings);
    for (const char* role : {"Wz", "Wr", "Wc", "Uz", "Ur", "Uc"}) {
      layer += fmt::format(R"( param {{ {}: "{}" }})", name == "all" ? "name" : "share_from", role);
    }
    return layer + "}";
  };
  const std::string layers = gru("all", R"(srclayers: "x")") +
                             gru("early", R"(srclayers: "x" unroll_len: 2)") +
                             gru("late", R"(srclayers: ["x", "early"] unroll_len: 1
                                 unroll_conn_type: [kUnrollFirstToLast, kUnrollFirstToLast])");
  const Floats all = Seen(layers + Probe("all"));
  ExpectNear(Seen(layers + Probe("late", "unroll_len: 1")), Doubles(all.end() - 4, all.end()));
}

TEST_F(ConnectionTest, OnlyTheStatesProductIsRepeatedOverTime) {
  const auto products = [](int steps) {
    const NetRunner net(fmt::format(R"(neuralnet {{ unroll_len: {0}
        layer {{ name: "text" type: kCharRNN char_rnn_conf {{ unroll_len: {0} }} }}
        layer {{ name: "next" type: kRNNLabel srclayers: "text" }}
        layer {{ name: "in" type: kOneHot srclayers: "text" onehot_conf {{ vocab_size: 5 }} }}
        layer {{ name: "gru" type: kGRU srclayers: "in" gru_conf {{ dim_hidden: 5 }} }}
        layer {{ name: "loss" type: kSoftmaxLoss srclayers: ["gru", "next"] }} }})",
                                    steps));
    return std::ranges::count_if(Prune(net.net().graph).nodes, [](const Node& node) {
      return std::get_if<op::MatMul>(node.As<Op>()) != nullptr;
    });
  };
  EXPECT_EQ(products(10) - products(5), 2 * 5);  // One forward and one backward.
}

TEST(SampleIndexTest, FollowsTheSoftmaxAtTheTemperature) {
  const Floats scores = {0, std::log(3.0F), -200};
  EXPECT_EQ(SampleIndex(scores, 1, 0.24), 0);
  EXPECT_EQ(SampleIndex(scores, 1, 0.26), 1);
  EXPECT_EQ(SampleIndex(scores, 1, 0.9999999), 1);
  EXPECT_EQ(SampleIndex(scores, 0.5, 0.09), 0);
  EXPECT_EQ(SampleIndex(scores, 0.5, 0.11), 1);
  EXPECT_EQ(SampleIndex(scores, 0, 0), 1);
  EXPECT_RUN_FAILED(SampleIndex(Floats{0, NAN}, 1, 0), "NaN");
}

}  // namespace
}  // namespace lionet
