// Mixed precision: the pass, and the kernels on tensors in 16 bits. OpenCL runs the kernels that it
// shares with CUDA, so they are tested without a GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/dtype.h"
#include "graph/attend_over_time.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "runtime/op_cases/cross_check.h"
#include "runtime/op_cases/list.h"
#include "runtime/op_cases/runner.h"
#include "support/errors.h"

namespace lionet {
namespace {

constexpr DType kNarrow = DType::kBfloat16;
constexpr DType kWide = DType::kFloat32;

// A net with random inputs and parameters, each in a block of its own.
class TestNet {
 public:
  Value Data(const Shape& shape, float low = -1, float high = 1) {
    contents_.push_back(UniformFloats(ElementCount(shape), contents_.size(), low, high));
    return graph_.AddInput({shape}, {static_cast<int>(contents_.size()) - 1, 0});
  }

  Value Parameter(const Shape& shape, float low, float high) {
    const Value value = Data(shape, low, high);
    parameters_.push_back(value.id());
    return value;
  }

  Value Weights(const Shape& shape) {
    const float bound = std::sqrt(3.0F * shape[0] / ElementCount(shape));
    return Parameter(shape, -bound, bound);
  }

  Value Dense(Value x, int64_t outputs) {
    const Value weights = Weights({outputs, x.size(1)});
    return MatMul(x, weights, {.transpose_b = true, .bias = Parameter({outputs}, -0.1F, 0.1F)});
  }

  // The outputs are the squared error against random targets, and then its gradients.
  Graph Finish(Value y) {
    const Value error = y - Data(y.shape(), 0, 2);
    const Value loss = Sum(Reshape(error * error, {-1}), 0);
    int block = static_cast<int>(contents_.size());
    graph_.AddOutput(loss, {block++, 0});
    for (const auto& gradient : Differentiate(graph_, {{loss.id()}}, parameters_)) {
      if (gradient) graph_.AddOutput(*gradient, {block++, 0});
    }
    return FuseMaps(graph_);
  }

  Graph& graph() { return graph_; }
  const Floats2d& contents() const { return contents_; }

 private:
  Graph graph_;
  Floats2d contents_;
  std::vector<ValueId> parameters_;
};

// Its batch norm is factored, as only a far larger one otherwise is.
Graph Bottleneck(TestNet& net) {
  const Window same = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Window pointwise = {{1, 1}, {1, 1}, {0, 0}, {0, 0}, {1, 1}};
  const Value images = net.Data({8, 12, 12, 8});
  const Value h = Tanh(Convolve(images, net.Weights({16, 3, 3, 8}), {}, same, 1));
  const Value x = Convolve(h, net.Weights({64, 1, 1, 16}), {}, pointwise, 1);
  const Value scale = net.Parameter({64}, 0.5F, 1.5F);
  net.Finish(Sigmoid(BatchNorm(x, scale, net.Parameter({64}, -0.5F, 0.5F), 1e-5F).output));
  const Graph factored = FactorBatchNorms(net.graph(), 1);
  EXPECT_TRUE(std::ranges::none_of(factored.nodes, &Node::AsOp<op::Moments>));
  return FuseMaps(factored);
}

// Its activations are smooth, so that no rounding flips a unit on or off.
Graph Residual(TestNet& net) {
  const Window same = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Value images = net.Data({4, 8, 8, 3}) * 2;
  const Value filters = net.Weights({16, 3, 3, 3});
  const Value x = Tanh(Convolve(images, filters, net.Parameter({16}, -1, 1), same));
  const Value inner = Convolve(x, net.Weights({16, 3, 3, 16}), std::nullopt, same);
  const Value scale = net.Parameter({16}, 0.5F, 1);
  const Value y = Tanh(x + BatchNorm(inner, scale, net.Parameter({16}, -1, 1), 1e-5F).output);
  return net.Finish(net.Dense(Reshape(GlobalPool(y, PoolMode::kAverage), {4, 16}), 10));
}

// One block, with the embeddings tied to the output.
Graph Transformer(TestNet& net) {
  constexpr int64_t kSteps = 64;
  constexpr int64_t kRows = 8 * kSteps;
  const Value table = net.Weights({11, 32});
  Value x = Gather(table, Floor(net.Data({kRows}, 0, 11)));
  const Value normal = LayerNorm(x, net.Parameter({32}, 0.5F, 1), std::nullopt, 1e-5F);
  const Value qkv = Reshape(net.Dense(normal, 96), {kSteps, -1, 6, 16});
  x = x + Gelu(net.Dense(Reshape(AttendOverTime(qkv, {.causal = true}), {kRows, 32}), 32));
  return net.Finish(MatMul(x, table, {.transpose_b = true}));
}

template <typename Kind>
const Node& First(const Graph& graph) {
  return *std::ranges::find_if(
      graph.nodes, [](const Node& node) { return std::get_if<Kind>(node.As<Op>()) != nullptr; });
}

std::vector<DType> DTypes(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<DType> dtypes;
  for (const TensorType& type : graph.Types(values)) dtypes.push_back(type.dtype);
  return dtypes;
}

TEST(Bf16Test, RoundsToNearestWithTiesToEven) {
  const auto rounded = [](float number) { return static_cast<float>(Bfloat16(number)); };
  EXPECT_EQ(rounded(257), 256);
  EXPECT_EQ(rounded(257.01F), 258);
  EXPECT_EQ(rounded(-259), -260);
  EXPECT_TRUE(std::isinf(rounded(std::numeric_limits<float>::max())));
  EXPECT_TRUE(std::isnan(rounded(std::bit_cast<float>(0x7F800001U))));
}

TEST(Bf16Test, ABackEndThatDoesNotStoreItRefusesIt) {
  TestNet net;
  net.graph().scope.layer = "dense";
  net.graph().AddOutput(MatMul(net.Data({4, 8}), net.Weights({8, 8})), {2, 0});
  Device device = OpenTestDevice();
  EXPECT_BAD_INPUT(Program(device, NarrowTo(DType::kFloat16, net.graph())), "'dense'", "cpu",
                   "no float16");
}

TEST(DTypeTest, ConvertsAtAnyAddress) {
  const std::vector<double> numbers = {-3, 257, 16777217};
  const auto stored = [&](DType dtype) {
    std::vector<std::byte> bytes(1 + TensorType{{3}, dtype}.bytes());
    Encode<double>(numbers, dtype, &bytes[1]);
    std::vector<double> back(3);
    Decode<double>(&bytes[1], dtype, back);
    return back;
  };
  EXPECT_EQ(stored(DType::kInt32), numbers);
  EXPECT_EQ(stored(kWide), (std::vector<double>{-3, 257, 16777216}));
  EXPECT_EQ(stored(kNarrow), (std::vector<double>{-3, 256, 16777216}));
}

TEST(PrecisionTest, ADeviceRefusesOneThatItDoesNotList) {
  EXPECT_BAD_INPUT(OpenDevice(ChooseDevice("cpu").device, {Precision::kFp16, false, 1, ""}),
                   "cpu (", "has no fp16", "fp32, tf32");
  DeviceInfo other;
  other.kind = "cuda";
  other.name = "V100";
  other.precisions.insert(Precision::kFp16);
  EXPECT_BAD_INPUT(OpenDevice(other, {Precision::kBf16, false, 1, ""}), "cuda:0 (V100) has no bf16",
                   "fp32, fp16");
}

TEST(NarrowToBf16Test, EveryTensorIsStoredAsItsOpTakesItAndBlocksStayWide) {
  for (const auto build : {Residual, Transformer}) {
    TestNet net;
    const Graph graph = NarrowTo(kNarrow, build(net));
    const auto expect = [&](ValueId value, Storage storage) {
      if (storage == Storage::kEither) return;
      EXPECT_EQ(graph.types[value].dtype == kNarrow, storage == Storage::kNarrow) << value;
    };
    for (const Output& output : graph.outputs) expect(output.value, Storage::kWide);
    for (const Node& node : graph.nodes) {
      if (node.As<node::Input>() != nullptr) expect(node.outputs[0], Storage::kWide);
      const Op* op = node.As<Op>();
      if (op == nullptr) continue;
      const OpTraits traits = TraitsOf(*op, graph.Types(node.inputs), graph.Types(node.outputs));
      for (size_t i = 0; i < node.inputs.size(); ++i) expect(node.inputs[i], traits.inputs[i]);
      for (size_t i = 0; i < node.outputs.size(); ++i) expect(node.outputs[i], traits.outputs[i]);
    }
  }
}

TEST(NarrowToBf16Test, ActivationsAreNarrowButNotStatisticsOrAResidualStream) {
  TestNet images;
  const Graph wide = Residual(images);
  const Graph residual = NarrowTo(kNarrow, wide);
  const Node& moments = First<op::Moments>(residual);
  EXPECT_EQ(DTypes(residual, moments.inputs), std::vector{kNarrow});
  EXPECT_EQ(DTypes(residual, moments.outputs), (std::vector{kWide, kWide, kWide}));
  EXPECT_LT(PlannedBytes(wide, 1 << 30, Precision::kBf16), PlannedBytes(wide, 1 << 30));

  TestNet text;
  const Graph transformer = NarrowTo(kNarrow, Transformer(text));
  const Node& norm = First<op::LayerNorm>(transformer);
  EXPECT_EQ(DTypes(transformer, {norm.inputs[0], norm.outputs[0]}), (std::vector{kWide, kNarrow}));
  EXPECT_EQ(transformer.types[First<op::GatherGrad>(transformer).inputs[0]].dtype, kWide);
}

TEST(NarrowToBf16Test, AWeightIsConvertedOnceAndTheLastProductWritesFloats) {
  TestNet net;
  const Value weights = net.Weights({8, 8});
  net.graph().AddOutput(MatMul(MatMul(net.Data({4, 8}), weights), weights), {2, 0});
  const Graph graph = NarrowTo(kNarrow, net.graph());
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::AsMap), 2);
  EXPECT_EQ(graph.types[First<op::MatMul>(graph).outputs[0]].dtype, kNarrow);
  EXPECT_EQ(DTypes(graph, graph.nodes.back().outputs), std::vector{kWide});
}

TEST(NarrowToBf16Test, AGraphWithNoProductIsUnchanged) {
  TestNet net;
  const Graph graph = net.Finish(Tanh(net.Weights({4, 4})));
  const Graph narrowed = NarrowTo(kNarrow, graph);
  EXPECT_EQ(narrowed.types, graph.types);
  EXPECT_EQ(narrowed.nodes.size(), graph.nodes.size());
}

TEST(NarrowToBf16Test, WhatCrossesBetweenWorkersIsWideAndKeepsItsId) {
  const Window window = {{1}, {1}, {0}, {0}, {1}};
  TestNet net;
  const Value x = Convolve(net.Data({2, 4, 8}), net.Weights({8, 1, 8}), std::nullopt, window);
  net.graph().scope.worker = 1;
  net.graph().AddOutput(Convolve(x, net.Weights({8, 1, 8}), std::nullopt, window), {3, 0});
  const Graph sender = NarrowTo(kNarrow, Cut(net.graph(), 0));
  ASSERT_NE(sender.nodes.back().As<node::Send>(), nullptr);
  EXPECT_EQ(sender.nodes.back().inputs, std::vector{x.id()});
  EXPECT_EQ(sender.types[x.id()].dtype, kWide);
  EXPECT_EQ(NarrowTo(kNarrow, Cut(net.graph(), 1)).types[x.id()].dtype, kWide);
}

// Weights over scores that a constant masks, and a product that reads them.
TEST(NarrowToFp16Test, WhatComesOfAHugeConstantStaysWideButNotWhatACountDivides) {
  const auto scores = [](DType narrow, const std::function<Value(Value, Value)>& change) {
    TestNet net;
    const Value x = change(MatMul(net.Data({4, 8}), net.Weights({8, 8})), net.Data({1, 8}));
    net.graph().AddOutput(MatMul(Softmax(x), net.Weights({8, 8})), {4, 0});
    const Graph graph = NarrowTo(narrow, FuseMaps(net.graph()));
    return graph.types[First<op::Softmax>(graph).inputs[0]].dtype;
  };
  const auto selects = [](Value x, Value seen) { return Select(seen, x, -1e30F); };
  const auto adds = [](Value x, Value /*seen*/) {
    return x + Constant(x.graph(), {1, 8}, {0, 0, 0, 0, 0, 0, 0, -65504});
  };
  const auto divides = [](Value x, Value /*seen*/) { return x / 802816; };
  EXPECT_EQ(scores(DType::kFloat16, selects), kWide);
  EXPECT_EQ(scores(DType::kFloat16, adds), kWide);
  EXPECT_EQ(scores(DType::kFloat16, divides), DType::kFloat16);
  EXPECT_EQ(scores(kNarrow, selects), kNarrow);
}

TEST(NarrowToFp16Test, AResidualStreamIsWideEvenIfItStartsFromAProduct) {
  TestNet net;
  const Value x = net.Dense(net.Data({4, 8}), 8) + net.Data({1, 8});
  const Value y = x + net.Dense(LayerNorm(x, net.Parameter({8}, 1, 2), std::nullopt, 1e-5F), 8);
  const Graph graph = net.Finish(net.Dense(y, 8));
  for (const auto& [narrow, stream] : {std::pair(kNarrow, kNarrow), {DType::kFloat16, kWide}}) {
    const Graph narrowed = NarrowTo(narrow, graph);
    EXPECT_EQ(narrowed.types[First<op::LayerNorm>(narrowed).inputs[0]].dtype, stream);
  }
}

// With q and k zero, each of 4 keys has the weight 1/4. Two heads of q share k and v.
TEST(AttentionSpreadsTest, CountEachRoundedTermAndEachHeadsSum) {
  const auto all = [](int64_t heads, double value) {
    return CaseInput{{{1, 4, heads, 1}}, [=](int64_t) { return value; }};
  };
  const std::vector<CaseInput> qkv = {all(2, 0), all(1, 0), all(1, 3)};
  EXPECT_EQ(AttentionSpreads({"", op::Attention{}, qkv})[0], std::vector(8, 1.5));
  const CaseInput log_sum = {{{1, 2, 4}}, [](int64_t) { return std::log(4); }};
  const auto spreads = AttentionSpreads(
      {"", op::AttentionGrad{}, {all(2, 1), all(2, 3), log_sum, qkv[0], qkv[1], qkv[2]}});
  EXPECT_EQ(spreads[0], std::vector(8, 0.0));
  EXPECT_EQ(spreads[2], std::vector(4, std::sqrt(8 * 0.25 * 0.25 + 2)));
}

class Bf16DeviceTest : public EachDeviceTest {
 protected:
  static bool IsCuda() { return GetParam() == "cuda"; }

  static std::unique_ptr<Backend> Open(Precision precision, bool deterministic = false) {
    return OpenDevice(ChooseDevice(GetParam()).device, {precision, deterministic, 1, ""});
  }

  // The blocks after one run, as RunGraph gives them.
  static Floats2d RunNarrow(const Graph& graph, Floats2d contents, Precision precision,
                            bool deterministic) {
    for (const Output& output : graph.outputs) {
      contents.emplace_back(graph.types[output.value].elements());
    }
    Device device(Open(precision, deterministic));
    const Blocks blocks = UploadBlocks(device, contents);
    Program program(device, graph, {.fuse = false});
    program.Enqueue(blocks);
    for (size_t i = 0; i < blocks.size(); ++i) contents[i] = device.Read(blocks[i]);
    return contents;
  }

  // In bfloat16 each rounding is off by 1e-3 on average, and a gradient has been through a dozen or
  // two. float16 has three more bits.
  static void ExpectToFollowFloat32(Graph (*build)(TestNet&),
                                    Precision precision = Precision::kBf16) {
    TestNet net;
    const Graph graph = build(net);
    const Floats2d expected = RunGraph(graph, net.contents());
    const Floats2d actual = RunNarrow(graph, net.contents(), precision, false);
    EXPECT_NE(actual, expected);
    for (size_t block = net.contents().size(); block < expected.size(); ++block) {
      double error = 0;
      double norm = 0;
      for (size_t i = 0; i < expected[block].size(); ++i) {
        error += std::pow(actual[block][i] - expected[block][i], 2);
        norm += std::pow(expected[block][i], 2);
      }
      EXPECT_LT(std::sqrt(error / norm), precision == Precision::kBf16 ? 2e-2 : 2e-2 / 8)
          << "block " << block;
    }
    if (IsCuda()) {
      EXPECT_EQ(RunNarrow(graph, net.contents(), precision, true),
                RunNarrow(graph, net.contents(), precision, true));
    }
  }

  // PoCL takes long to compile, so it gets the first tiny case of each op, and those that read
  // frozen bfloat16.
  static void ExpectOpsToAgree(Precision precision) {
    const auto device = Open(precision);
    const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
    std::set<std::pair<size_t, bool>> ops;
    for (const OpCase& op_case : OpCases()) {
      const std::pair kind(op_case.op.index(), op_case.name.starts_with("bfloat16"));
      if (!IsCuda() && !(op_case.tiny && ops.insert(kind).second)) continue;
      try {
        CrossCheck(op_case, *device, *cpu, precision);
      } catch (const Error& error) {
        ADD_FAILURE() << op_case.Title() << ": " << error.what();
      }
    }
  }
};

TEST_P(Bf16DeviceTest, OpsAgreeWithTheCpuOnRoundedInputs) { ExpectOpsToAgree(Precision::kBf16); }
TEST_P(Bf16DeviceTest, OpsAgreeInFp16) { ExpectOpsToAgree(Precision::kFp16); }

TEST_P(Bf16DeviceTest, AResidualNetsGradientsFollowFloat32) { ExpectToFollowFloat32(Residual); }
TEST_P(Bf16DeviceTest, ABottlenecksGradientsFollowFloat32) { ExpectToFollowFloat32(Bottleneck); }
TEST_P(Bf16DeviceTest, ATransformersGradientsFollowFloat32) { ExpectToFollowFloat32(Transformer); }
TEST_P(Bf16DeviceTest, ATransformersGradientsFollowFloat32InFp16) {
  ExpectToFollowFloat32(Transformer, Precision::kFp16);
}

// With equal scores, and with v and dy the identity, y is the dropout's mask and dv its transpose.
TEST_P(Bf16DeviceTest, AttentionDropsTheSameWeightsInBothDirections) {
  constexpr int64_t kSize = 64;  // Steps, and features.
  const auto identity = [](int64_t parts) {
    return [parts](int64_t i) -> double {
      return i / kSize % parts == parts - 1 && i / (kSize * parts) == i % kSize ? 1 : 0;
    };
  };
  const CaseInput qkv = {{{kSize, 1, 3, kSize}}, identity(3)};
  const CaseInput dy = {{{kSize, 1, 1, kSize}}, identity(1)};
  const CaseInput log_sum = {{{1, 1, kSize}}, [](int64_t) { return std::log(kSize); }};
  const auto counter = [](double first_sample) {
    return CaseInput{{{3}, DType::kInt32}, [=](int64_t i) { return i < 2 ? 7 : first_sample; }};
  };
  const auto device = Open(Precision::kBf16);
  const auto run = [&](const Op& op, const std::vector<CaseInput>& inputs) {
    const OpCase op_case = {"dropout", op, inputs};
    CaseRunner runner(*device, op_case, NarrowSignature(op_case));
    const auto names_cudnn = [](const auto& line) {
      return line.second.find("cuDNN") != std::string::npos;
    };
    EXPECT_EQ(runner.implementation().starts_with("cuDNN"),
              std::ranges::any_of(device->info().details, names_cudnn));
    return runner.Run(CaseRunner::Launch::kCaptured)[0].values;
  };

  op::Attention attention = {
      .dropout = 0.5F, .stream = 1, .packed_key_heads = 1, .time_major = true};
  const std::vector<double> y = run(attention, {qkv, counter(0)});
  const std::vector<double> dqkv =
      run(op::AttentionGrad{attention}, {dy, dy, log_sum, qkv, counter(0)});
  for (int64_t i = 0; i < kSize * kSize; ++i) {
    ASSERT_TRUE(y[i] == 0 || y[i] == 2.0 / kSize) << y[i];
    ASSERT_EQ(dqkv[(i % kSize * 3 + 2) * kSize + i / kSize], y[i]) << i;
  }
  EXPECT_NEAR(std::ranges::count(y, 0.0) / static_cast<double>(y.size()), 0.5, 0.04);
  EXPECT_EQ(run(attention, {qkv, counter(0)}), y);
  EXPECT_NE(run(attention, {qkv, counter(1)}), y);
  if (!IsCuda()) return;  // Another stream is another kernel to compile.
  attention.stream = 2;
  EXPECT_NE(run(attention, {qkv, counter(0)}), y);
}

INSTANTIATE_TEST_SUITE_P(Devices, Bf16DeviceTest, testing::Values("cuda", "opencl"),
                         Bf16DeviceTest::Name);

}  // namespace
}  // namespace lionet
