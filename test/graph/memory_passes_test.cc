// The passes that save memory, each on against off.
#include <gmock/gmock.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pair;
using testing::Pointwise;

template <typename Kind>
int64_t CountOps(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.AsOp<Kind>(); });
}

int64_t LargestTensor(const Graph& graph) {
  int64_t largest = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId value : node.outputs) {
      largest = std::max(largest, graph.types[value].elements());
    }
  }
  return largest;
}

// Each input and each output has the next block.
struct TestNet {
  Value Input(const Shape& shape, float low = -1, float high = 1) {
    blocks.push_back(UniformFloats(ElementCount(shape), blocks.size(), low, high));
    return graph.AddInput({shape}, {static_cast<int>(blocks.size() - 1), 0});
  }
  void Output(Value value) {
    blocks.emplace_back(value.type().elements());
    graph.AddOutput(value, {static_cast<int>(blocks.size() - 1), 0});
  }
  void OutputGradients(Value objective, const std::vector<ValueId>& variables) {
    const size_t forward = graph.nodes.size();
    for (const auto& gradient : Differentiate(graph, {{objective.id(), 1}}, variables)) {
      Output(gradient.value());
    }
    for (size_t i = forward; i < graph.nodes.size(); ++i) graph.nodes[i].scope.backward = true;
  }

  Graph graph;
  Floats2d blocks;
};

constexpr int64_t kRows = 90;
constexpr int64_t kClasses = 53;

// A head with a bias, an adapter, capped scores and a weight for each row. `weigh` gives the
// objective from the scores and the rows' losses.
void AddHead(TestNet& net, const std::function<Value(Value, Value)>& weigh) {
  const Value x = net.Input({kRows, 5});
  const Value w = net.Input({kClasses, 5});
  const Value bias = net.Input({kClasses});
  const Value low = net.Input({kRows, 2});
  const Value up = net.Input({2, kClasses});
  const Value labels = Cast(net.Input({kRows}, 0, kClasses), DType::kInt32);
  const Value sum = MatMul(x, w, {.transpose_b = true, .bias = bias}) + MatMul(low, up);
  const Value scores = AsRows(Tanh(Reshape(sum, {9, 10, kClasses}) / 3) * 3);
  const Value loss = SoftmaxCrossEntropy(scores, labels, 0.1F).loss;
  net.Output(loss);
  net.Output(InTopK(scores, labels, 9));
  net.OutputGradients(weigh(scores, loss) * net.Input({kRows}, 0, 2),
                      {x.id(), w.id(), bias.id(), low.id(), up.id()});
  net.graph = Prune(std::move(net.graph));
}

TEST(ChunkScoresTest, ChunksGiveWhatTheWholeDoesAndNoTensorHasAllTheScores) {
  TestNet net;
  AddHead(net, [](Value /*scores*/, Value loss) { return loss; });
  const Floats2d whole = RunGraph(net.graph, net.blocks);
  for (const int64_t rows : {16, 24, 48}) {
    const Graph chunked = ChunkScores(net.graph, rows * kClasses);
    EXPECT_EQ(LargestTensor(chunked), rows * kClasses);
    const Floats2d found = RunGraph(FuseMaps(chunked), net.blocks);
    for (size_t i = 0; i < whole.size(); ++i) {
      EXPECT_THAT(found[i], Pointwise(FloatNear(2e-5F), whole[i])) << rows << " rows, block " << i;
    }
  }
  EXPECT_EQ(CountOps<op::SoftmaxLoss>(ChunkScores(net.graph, kRows * kClasses)), 1);
}

TEST(ChunkScoresTest, AHeadStaysWholeIfItsScoresLeaveOrItsGradientNeedsAllTheLosses) {
  TestNet leaving;
  AddHead(leaving, [&](Value scores, Value loss) {
    leaving.Output(scores);
    return loss;
  });
  EXPECT_EQ(CountOps<op::SoftmaxLoss>(ChunkScores(leaving.graph, 8 * kClasses)), 1);
  TestNet coupled;
  AddHead(coupled, [](Value /*scores*/, Value loss) { return loss / Sum(loss, 0); });
  EXPECT_EQ(CountOps<op::SoftmaxLoss>(ChunkScores(coupled.graph, 8 * kClasses)), 1);
}

// A gated layer with adapters, on a residual stream.
void AddAdaptedLayer(TestNet& net) {
  const Value x = net.Input({12, 16});
  std::vector<ValueId> trained = {x.id()};
  const auto adapted = [&](Value rows, int64_t outputs) {
    const Value base = MatMul(rows, net.Input({rows.size(1), outputs}));
    const Value a = net.Input({rows.size(1), 2});
    const Value b = net.Input({2, outputs});
    trained.insert(trained.end(), {a.id(), b.id()});
    return base + MatMul(MatMul(rows, a), b);
  };
  const Value gate = Silu(adapted(x, 24));
  const Value y = Reshape(x, {3, 4, 16}) + Reshape(adapted(gate * adapted(x, 24), 16), {3, 4, 16});
  net.Output(y);
  net.OutputGradients(y * net.Input({3, 4, 16}), trained);
  net.graph = FuseMaps(std::move(net.graph));
}

TEST(FoldAddendsTest, ProductsTakeOverTheSums) {
  TestNet net;
  AddAdaptedLayer(net);
  const Graph folded = FoldAddends(net.graph);
  const Floats2d expected = RunGraph(net.graph, net.blocks);
  const Floats2d found = RunGraph(folded, net.blocks);
  for (size_t i = 0; i < expected.size(); ++i) {
    const float largest = std::ranges::max(expected[i]);
    EXPECT_THAT(found[i], Pointwise(FloatNear(1e-5F * largest), expected[i])) << "block " << i;
  }
  EXPECT_EQ(CountOps<op::MatMul>(folded), CountOps<op::MatMul>(net.graph));
  // Three adapters' terms, the gated values' gradient, and the two later terms of x's.
  const auto adds = [](const Node& node) {
    return node.AsOp<op::MatMul>() && node.inputs.size() == 3;
  };
  EXPECT_EQ(std::ranges::count_if(folded.nodes, adds), 8);
}

TEST(FoldAddendsTest, ASumHasItsAddendsTypeAndLosesNoDigits) {
  TestNet net;
  AddAdaptedLayer(net);
  const Graph graph = Lower(net.graph, Precision::kBf16);
  for (const Node& node : graph.nodes) {
    if (node.AsOp<op::MatMul>() == nullptr || node.inputs.size() < 3) continue;
    EXPECT_EQ(graph.types[node.inputs[2]], graph.types[node.outputs[0]]);
  }
  for (const Output& output : graph.outputs) {
    EXPECT_EQ(graph.types[graph.Roots()[output.value]].dtype, DType::kFloat32);
  }
}

// The inputs and outputs of each Map of a gated layer, before a product with that many outputs.
std::vector<std::pair<size_t, size_t>> MapsOfAGatedLayer(int64_t outputs) {
  TestNet net;
  const Value x = net.Input({4, 8});
  const std::vector<Value> w = {net.Input({8, 6}), net.Input({8, 6}), net.Input({6, outputs})};
  const Value gate = Silu(MatMul(x, w[0]));
  const Value y = MatMul(gate * MatMul(x, w[1]), w[2]);
  net.OutputGradients(MatMul(y, y, {.transpose_b = true}), {w[0].id(), w[1].id(), w[2].id()});
  const Graph graph = Lower(net.graph, Precision::kFp32);
  EXPECT_EQ(RunGraph(graph, net.blocks), RunGraph(net.graph, net.blocks));
  std::vector<std::pair<size_t, size_t>> maps;
  for (const Node& node : graph.nodes) {
    if (node.AsMap() == nullptr || node.AsMap()->shape != Shape{4, 6}) continue;
    maps.emplace_back(node.inputs.size(), node.outputs.size());
  }
  return maps;
}

TEST(GatedLayerTest, ItIsOnePassEachWayAndAWideOneMakesItsActivationAgain) {
  EXPECT_THAT(MapsOfAGatedLayer(16), ElementsAre(Pair(2, 1), Pair(3, 2)));
  EXPECT_THAT(MapsOfAGatedLayer(4096), ElementsAre(Pair(2, 1), Pair(3, 3)));
}

TEST(MergeConstantsTest, OnlyEqualBytesOfOneTypeAreMerged) {
  TestNet net;
  const Value x = net.Input({2}, 1, 2);
  for (const float zero : {0.0F, -0.0F, 0.0F, -0.0F})
    net.Output(x / Constant(net.graph, {2}, {zero, 3}));
  const auto is_constant = [](const Node& node) { return node.As<node::Constant>() != nullptr; };
  EXPECT_EQ(std::ranges::count_if(Lower(net.graph, Precision::kFp32).nodes, is_constant), 2);
  const Floats2d blocks = RunGraph(net.graph, net.blocks);
  EXPECT_EQ(blocks[1], blocks[3]);
  EXPECT_EQ(blocks[2], blocks[4]);
  EXPECT_EQ(blocks[1][0], -blocks[2][0]);
}

// Three residual rounds on an embedding. Each has two frozen matrices that lie in `type`, and a
// trained gain. Without `packs`, they hold the same numbers as float32.
void AddRounds(TestNet& net, DType type, bool packs, bool recomputes) {
  const auto frozen = [&](const Shape& shape, DType held) {
    const Value value = net.Input(shape, -0.3F, 0.3F);
    std::vector<float>& numbers = net.blocks.back();
    std::vector<float> words(numbers.size());
    Encode<float>(numbers, held, words.data());
    Decode<float>(words.data(), held, numbers);
    if (packs) {
      numbers = words;
      std::get<node::Input>(net.graph.nodes.back().kind).packed = held;
    }
    return value;
  };
  Value x = Gather(frozen({11, 16}, DType::kBfloat16), Cast(net.Input({6}, 0, 11), DType::kInt32));
  x = x + net.Input({6, 16});  // Makes the stream wide, however the table lies.
  std::vector<ValueId> gains;
  for (int round = 0; round < 3; ++round) {
    if (recomputes) net.graph.scope.round = round;
    const Value gain = net.Input({1, 16});
    gains.push_back(gain.id());
    const Value hidden = Tanh(MatMul(x * gain, frozen({16, 24}, type)));
    x = x + MatMul(hidden * hidden, frozen({24, 16}, type));
  }
  net.graph.scope.round.reset();
  net.OutputGradients(MatMul(x, frozen({16, 8}, type)), gains);
}

TEST(WidenInputsTest, SixteenBitProductsReadBfloat16WhereItLies) {
  TestNet net;
  AddRounds(net, DType::kBfloat16, true, false);
  EXPECT_EQ(CountOps<op::Widen>(Lower(net.graph, Precision::kBf16)), 0);
  const Graph wide = Lower(net.graph, Precision::kFp32);
  EXPECT_EQ(CountOps<op::Widen>(wide), CountOps<op::MatMul>(wide));
}

TEST(WidenInputsTest, SoDoTheCpusFloatProductsOfFewRows) {
  TestNet net;
  AddRounds(net, DType::kBfloat16, true, false);
  EXPECT_EQ(CountOps<op::Widen>(Lower(net.graph, Precision::kFp32, {.for_cpu = true})), 0);
}

TEST(WidenInputsTest, InFloat16OnlyAGatherAndAWidenSeeBfloat16) {
  TestNet net;
  AddRounds(net, DType::kBfloat16, true, false);
  const Graph graph = Lower(net.graph, Precision::kFp16);
  EXPECT_EQ(CountOps<op::Widen>(graph), CountOps<op::MatMul>(graph));
  for (const Node& node : graph.nodes) {
    if (node.As<Op>() == nullptr) continue;
    const bool gathers = node.AsOp<op::Gather>() != nullptr;
    const bool widens = node.AsOp<op::Widen>() != nullptr;
    EXPECT_EQ(std::ranges::count(graph.Types(node.inputs), DType::kBfloat16, &TensorType::dtype),
              gathers || widens ? 1 : 0);
    if (!gathers && !widens) continue;
    EXPECT_EQ(graph.types[node.outputs[0]].dtype, gathers ? DType::kFloat32 : DType::kFloat16);
  }
}

// OpenCL has no 16-bit products of its own, but runs a graph that has been narrowed.
TEST(WidenInputsTest, PackingAndRecomputingChangeNoBitInSixteenBits) {
  std::optional<Device> device;
  try {
    device.emplace(OpenDevice(ChooseDevice("opencl").device, {}));
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const auto gradients = [&](DType type, bool packs, bool recomputes) {
    TestNet net;
    AddRounds(net, type, packs, recomputes);
    Graph lowered = Lower(net.graph, Precision::kBf16);
    const int64_t products = CountOps<op::MatMul>(lowered);
    for (Node& node : lowered.nodes) node.scope.round.reset();
    const Blocks blocks = UploadBlocks(*device, net.blocks);
    Program(*device, lowered, {.fuse = false}).Enqueue(blocks);
    Floats2d found;
    for (const Output& output : net.graph.outputs) {
      found.push_back(device->Read(blocks[output.location.block]));
    }
    return std::pair(found, products);
  };
  for (const DType type : {DType::kBfloat16, DType::kFourBit}) {
    const auto [expected, products] = gradients(type, false, false);
    const auto [found, more_products] = gradients(type, true, true);
    EXPECT_EQ(found, expected);
    EXPECT_GT(more_products, products);
  }
}

}  // namespace
}  // namespace lionet
