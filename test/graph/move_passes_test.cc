// The passes that take copies and launches away.
#include <gmock/gmock.h>

#include <algorithm>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"

namespace lionet {
namespace {

int64_t CountOps(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.As<Op>(); });
}

// x [3, 4, 6, 32] goes through random moves that keep its last axis, and so does its gradient.
Graph RandomMoves(uint64_t seed) {
  uint64_t rolls = 0;
  const auto roll = [&](int64_t sides) {
    return static_cast<int>(RandomStream(seed).Bits(rolls++) % sides);
  };
  Graph graph;
  const Value x = graph.AddInput({{3, 4, 6, 32}}, {0, 0});
  Value y = x;
  for (int step = 2 + roll(4); step > 0; --step) {
    const int axis = roll(3);
    const int64_t size = y.size(axis);
    const int64_t cut = 1 + roll(size);
    // Each slice has a view of its own, as an imported net's have.
    const auto part = [&](int64_t start, int64_t count) {
      return Slice(Reshape(Reshape(y, {-1}), y.shape()), axis, start, count);
    };
    Shape gap = y.shape();
    gap[axis] = 1;
    std::vector order = {0, 1, 2, 3};
    std::swap(order[axis], order[(axis + 1) % 3]);
    switch (roll(5)) {
      case 0:
        y = cut == size ? y : Concat({part(cut, size - cut), part(0, cut)}, axis);
        break;
      case 1:
        y = Concat({part(0, cut), Fill(graph, gap, 0), y}, axis);
        break;
      case 2:
        y = part(size - cut, cut);
        break;
      case 3:
        y = Resize(y, {y.size(1), 2 * y.size(2)}, ResizeMode::kNearest);
        break;
      default:
        y = Transpose(y, order);
    }
  }
  graph.AddOutput(y, {1, 0});
  const Value loss = y * y;
  graph.AddOutput(Differentiate(graph, {{loss.id()}}, {x.id()})[0].value(), {2, 0});
  return graph;
}

TEST(ComposeMovesTest, RandomMovesKeepTheirNumbersInFewerOps) {
  int64_t before = 0;
  int64_t after = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Graph graph = Prune(RandomMoves(seed));
    const Graph composed = ComposeMoves(graph);
    const Floats2d inputs = {UniformFloats(graph.types[0].elements(), seed)};
    ASSERT_EQ(RunGraph(composed, inputs), RunGraph(graph, inputs)) << seed;
    before += CountOps(graph);
    after += CountOps(composed);
  }
  EXPECT_LT(after, before * 3 / 4);
}

TEST(ComposeMovesTest, ARollOfTwoAxesIsOneCopyWithOneSamplesTable) {
  Graph graph;
  Value y = graph.AddInput({{100, 8, 8, 16}}, {0, 0});
  for (const int axis : {1, 2}) y = Concat({Slice(y, axis, 3, 5), Slice(y, axis, 0, 3)}, axis);
  graph.AddOutput(y, {1, 0});
  const Graph composed = ComposeMoves(graph);
  EXPECT_EQ(CountOps(composed), 1);
  for (const Node& node : composed.nodes) {
    if (node.As<node::Constant>() == nullptr) continue;
    EXPECT_EQ(composed.types[node.outputs[0]].elements(), 8 * 8);
  }
}

TEST(JoinCastsTest, ANetsWeightsAreNarrowedByOneKernelToTheSameBits) {
  constexpr int64_t kLayers = 5;
  constexpr int64_t kWeights = 16 * 16;
  // The weights lie side by side in one block, or each in its own.
  const auto run = [&](bool together) {
    Graph graph;
    const std::vector<float> weights = UniformFloats(kLayers * kWeights, 1);
    Floats2d contents = {UniformFloats(4 * 16, 0), std::vector<float>(4 * 16), weights};
    Value x = graph.AddInput({{4, 16}}, {0, 0});
    for (int layer = 0; layer < kLayers; ++layer) {
      contents.push_back(weights);
      const uint64_t offset = (kLayers - 1 - layer) * kWeights * sizeof(float);
      x = MatMul(x, graph.AddInput({{16, 16}}, {together ? 2 : 3 + layer, offset}));
    }
    graph.AddOutput(x, {1, 0});
    Device device(OpenDevice(ChooseDevice("cpu").device, {Precision::kBf16, false, 1, ""}));
    const Blocks blocks = UploadBlocks(device, contents);
    Program program(device, graph);
    program.Enqueue(blocks);
    return std::pair(program.size(), device.Read(blocks[1]));
  };
  const auto [joined_kernels, joined] = run(true);
  const auto [kernels, result] = run(false);
  EXPECT_EQ(joined, result);
  EXPECT_EQ(joined_kernels, kernels - (kLayers - 1));
}

}  // namespace
}  // namespace lionet
