// Gradient rules, broadcasting, and the passes.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "support/errors.h"
#include "support/finite_differences.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using Values = std::vector<Value>;

struct Rule {
  std::string name;
  std::vector<Shape> shapes;
  Value (*function)(const Values&);

  friend void PrintTo(const Rule& rule, std::ostream* out) { *out << rule.name; }
};

// The indices 2, 0, 2 and 1. They are the argument maxima of a pooling, as constants are floats.
Value Indices(Graph& graph) {
  const Value rows = Constant(graph, {4, 3, 1}, {0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 1, 0});
  return Reshape(graph.AddOp(op::Pool{{{3}, {3}, {0}, {0}, {1}}}, {rows})[1], {4});
}

template <bool kTransposeA, bool kTransposeB>
Value Product(const Values& x) {
  return MatMul(x[0], x[1], {kTransposeA, kTransposeB});
}

std::vector<Rule> ElementwiseRules() {
  const std::vector<Shape> one = {{2, 3}};
  const std::vector<Shape> two = {{2, 3}, {2, 3}};
  return {
      {"Negate", one, [](const Values& x) { return -x[0]; }},
      {"Abs", one, [](const Values& x) { return Abs(x[0]); }},
      {"Floor", one, [](const Values& x) { return Floor(x[0] * 2) * x[0]; }},
      {"Sqrt", one, [](const Values& x) { return Sqrt(x[0] + 1.5F); }},
      {"Exp", one, [](const Values& x) { return Exp(x[0]); }},
      {"Log", one, [](const Values& x) { return Log(x[0] + 1.5F); }},
      {"Tanh", one, [](const Values& x) { return Tanh(x[0]); }},
      {"Sigmoid", one, [](const Values& x) { return Sigmoid(x[0]); }},
      {"Relu", one, [](const Values& x) { return Relu(x[0]); }},
      {"Add", two, [](const Values& x) { return x[0] + x[1]; }},
      {"Subtract", two, [](const Values& x) { return x[0] - x[1]; }},
      {"Multiply", two, [](const Values& x) { return x[0] * x[1]; }},
      {"Square", one, [](const Values& x) { return x[0] * x[0]; }},
      {"Divide", two, [](const Values& x) { return x[0] / (x[1] + 2); }},
      {"ConstantFirst", one, [](const Values& x) { return 3 / (2 - x[0]) + Min(0, x[0]); }},
      {"Min", two, [](const Values& x) { return Min(x[0], x[1]); }},
      {"Max", two, [](const Values& x) { return Max(x[0], x[1]); }},
      {"Comparisons", two,
       [](const Values& x) { return Greater(x[0], x[1]) * x[0] + Equal(x[0], x[1]) + x[1]; }},
      {"Select", two, [](const Values& x) { return Select(Greater(x[0], 0), x[0], x[1]); }},
      {"RowTimesColumn", {{3, 1}, {4}}, [](const Values& x) { return x[0] * x[1]; }},
      {"TimesOneNumber", {{2, 3}, {1}}, [](const Values& x) { return x[0] * x[1]; }},
      {"ApartAxes", {{2, 3, 2, 2}, {1, 3, 1, 1}}, [](const Values& x) { return x[0] * x[1]; }},
      {"Broadcast",
       {{2, 1}},
       [](const Values& x) {
         return Broadcast(x[0], {3, 2, 4});
       }},
  };
}

std::vector<Rule> StructuralRules() {
  const std::vector<Shape> cube = {{2, 4, 3}};
  return {
      {"Reshape", cube,
       [](const Values& x) {
         return Reshape(x[0], {-1, 2});
       }},
      {"Transpose", cube,
       [](const Values& x) {
         return Transpose(x[0], {1, 2, 0});
       }},
      {"SliceInside", cube, [](const Values& x) { return Slice(x[0], 1, 1, 2); }},
      {"SlicesAtTheEnds", cube,
       [](const Values& x) { return Slice(x[0], -1, 0, 2) * Slice(x[0], -1, 1, 2); }},
      {"Concat",
       {{2, 1}, {2, 3}},
       [](const Values& x) {
         return Concat({x[0], x[1], x[0]}, 1);
       }},
      {"Sums", cube, [](const Values& x) { return Sum(x[0], 0) * Sum(x[0], 1) + Sum(x[0], -1); }},
      {"Gather", {{4, 2}}, [](const Values& x) { return Gather(x[0], Indices(x[0].graph())); }},
      {"MatMulNN", {{2, 3}, {3, 4}}, Product<false, false>},
      {"MatMulNT", {{2, 3}, {4, 3}}, Product<false, true>},
      {"MatMulTN", {{3, 2}, {3, 4}}, Product<true, false>},
      {"MatMulTT", {{3, 2}, {4, 3}}, Product<true, true>},
      {"BatchedWithBias",
       {{2, 2, 3}, {2, 3, 4}, {4}},
       [](const Values& x) { return MatMul(x[0], x[1], {.bias = x[2]}); }},
      {"Convolution1d",
       {{2, 7, 2}, {4, 2, 1}, {4}},
       [](const Values& x) {
         return Convolve(x[0], x[1], x[2], {{2}, {2}, {1}, {0}, {2}}, 2);
       }},
      {"Convolution3d",
       {{1, 3, 2, 3, 2}, {2, 2, 1, 2, 2}},
       [](const Values& x) {
         return Convolve(x[0], x[1], {}, {{2, 1, 2}, {1, 1, 2}, {0, 0, 1}, {1, 0, 1}, {1, 1, 1}});
       }},
      {"Softmax", cube, [](const Values& x) { return Softmax(x[0]); }},
      {"CrossEntropy",
       {{4, 3}},
       [](const Values& x) { return SoftmaxCrossEntropy(x[0], Indices(x[0].graph())).loss; }},
      {"Probabilities",
       {{4, 3}},
       [](const Values& x) {
         return SoftmaxCrossEntropy(x[0], Indices(x[0].graph())).probabilities;
       }},
  };
}

class GradientRuleTest : public testing::TestWithParam<Rule> {};

// The objective weighs each element of the result differently.
TEST_P(GradientRuleTest, MatchesFiniteDifferences) {
  const auto count = static_cast<int>(GetParam().shapes.size());
  Graph graph;
  Values inputs;
  std::vector<ValueId> variables;
  Floats2d numbers;
  for (const Shape& shape : GetParam().shapes) {
    inputs.push_back(graph.AddInput({shape}, {static_cast<int>(numbers.size()), 0}));
    variables.push_back(inputs.back().id());
    numbers.push_back(UniformFloats(ElementCount(shape), numbers.size()));
  }
  const Value result = GetParam().function(inputs);
  const Value terms =
      result * Constant(graph, result.shape(), UniformFloats(result.type().elements(), 9, 0.5, 2));
  graph.AddOutput(terms, {count, 0});
  const Graph forward = graph;
  const auto gradients = Differentiate(graph, {{terms.id(), 0.5}}, variables);
  for (int i = 0; i < count; ++i) graph.AddOutput(gradients[i].value(), {count + 1 + i, 0});

  const Floats2d found = RunGraph(graph, numbers);
  double magnitude = 0;
  for (const float term : found[count]) magnitude += 0.5 * std::abs(term);
  for (int i = 0; i < count; ++i) {
    const auto objective = [&](const std::vector<float>& moved) {
      Floats2d blocks = numbers;
      blocks[i] = moved;
      blocks = RunGraph(forward, blocks);
      return 0.5 * std::accumulate(blocks[count].begin(), blocks[count].end(), 0.0);
    };
    EXPECT_TRUE(IsGradient(found[count + 1 + i], {objective, magnitude}, numbers[i])) << i;
  }
}

std::string NameOf(const testing::TestParamInfo<Rule>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(Elementwise, GradientRuleTest, testing::ValuesIn(ElementwiseRules()),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(Structural, GradientRuleTest, testing::ValuesIn(StructuralRules()),
                         NameOf);

TEST(DifferentiateTest, ScalesAndStopsGradients) {
  Graph graph;
  const Value a = graph.AddInput({{2}}, {0, 0});
  const Value b = graph.AddInput({{2}}, {1, 0});
  const Value y = ScaleGradient(a, 0.25) * StopGradient(b);
  const auto gradients = Differentiate(graph, {{y.id()}}, {a.id(), b.id()});
  EXPECT_FALSE(gradients[1].has_value());
  graph.AddOutput(y, {2, 0});
  graph.AddOutput(gradients[0].value(), {3, 0});
  const Floats2d found = RunGraph(graph, {{1, 2}, {4, 12}});
  EXPECT_THAT(found[2], ElementsAre(4, 24));
  EXPECT_THAT(found[3], ElementsAre(1, 3));
}

TEST(BroadcastTest, AlignsTheLastAxes) {
  Graph graph;
  graph.AddOutput(graph.AddInput({{2, 1}}, {0, 0}) + graph.AddInput({{3}}, {1, 0}), {2, 0});
  EXPECT_THAT(RunGraph(graph, {{10, 20}, {1, 2, 3}})[2], ElementsAre(11, 12, 13, 21, 22, 23));
}

TEST(ShapeRuleTest, ErrorsNameTheShapes) {
  Graph graph;
  const Value a = Fill(graph, {2, 3}, 0);
  const Value b = Fill(graph, {4, 2}, 0);
  EXPECT_BAD_INPUT(a + b, "2x3", "4x2", "broadcast");
  EXPECT_BAD_INPUT(Broadcast(a, {2, 1}), "2x3", "2x1");
  EXPECT_BAD_INPUT(MatMul(a, b), "MatMul", "2x3", "4x2");
  EXPECT_BAD_INPUT(Concat({a, b}, 0), "2x3", "4x2");
  EXPECT_BAD_INPUT(Reshape(a, {4, -1}), "2x3");
  EXPECT_BAD_INPUT(Slice(a, 1, 2, 2), "Slice");
  EXPECT_BAD_INPUT(Sum(a, 2), "2x3", "axis 2");
  EXPECT_BAD_INPUT(Transpose(a, {0, 0}), "Transpose");
}

template <typename Kind>
int64_t Count(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.As<Kind>(); });
}

std::vector<uint32_t> Bits(const Floats2d& blocks) {
  std::vector<uint32_t> bits;
  for (const std::vector<float>& block : blocks) {
    for (const float number : block) bits.push_back(std::bit_cast<uint32_t>(number));
  }
  return bits;
}

TEST(FuseMapsTest, KeepsTheBitsOfRandomGraphs) {
  int64_t ops_before = 0;
  int64_t ops_after = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Graph graph = RandomGraph(seed);
    const Graph fused = FuseMaps(graph);
    ops_before += Count<Op>(Prune(graph));
    ops_after += Count<Op>(fused);
    const Floats2d inputs = RandomGraphInputs(seed);
    ASSERT_EQ(Bits(RunGraph(fused, inputs)), Bits(RunGraph(graph, inputs))) << "seed " << seed;
  }
  EXPECT_LT(ops_after, ops_before / 2);
}

TEST(FuseMapsTest, SplitsAChainThatIsTooLargeForOneKernel) {
  Graph graph;
  Value sum = Fill(graph, {1, 2}, 0);
  Floats2d inputs;
  for (int i = 0; i < 40; ++i) {
    sum = sum + graph.AddInput({{1, 2}}, {i, 0});
    inputs.push_back({1, static_cast<float>(i)});
  }
  graph.AddOutput(sum, {40, 0});
  const Graph fused = FuseMaps(graph);
  EXPECT_EQ(Count<Op>(fused), 3);
  EXPECT_THAT(RunGraph(fused, inputs)[40], ElementsAre(40, 780));
}

TEST(PruneTest, KeepsOnlyWhatOutputsNeed) {
  Graph graph;
  const Value x = graph.AddInput({{2}}, {0, 0});
  Log(Exp(x));
  graph.AddOutput(-x, {1, 0});
  EXPECT_EQ(Count<Op>(Prune(graph)), 1);
}

// Runs the workers' parts in turn, each until it waits for a value that has not been sent.
Floats2d RunCut(const Graph& whole, int workers, const Floats2d& contents) {
  struct Worker {
    std::unique_ptr<Program> program;
    Blocks blocks;
    std::vector<Program::Transfer> transfers;
    size_t next_transfer = 0;
    size_t position = 0;
  };
  Device device = OpenTestDevice();
  std::vector<Worker> parts(workers);
  for (int rank = 0; rank < workers; ++rank) {
    parts[rank].program = std::make_unique<Program>(device, FuseMaps(Cut(whole, rank)));
    parts[rank].blocks = UploadBlocks(device, contents);
    parts[rank].transfers = parts[rank].program->Transfers(parts[rank].blocks);
  }
  std::map<std::pair<int, ValueId>, std::vector<float>> mail;
  const auto advance = [&](int rank) {
    Worker& part = parts[rank];
    for (; part.next_transfer < part.transfers.size(); ++part.next_transfer) {
      const Program::Transfer& transfer = part.transfers[part.next_transfer];
      part.program->Enqueue(part.blocks,
                            {std::exchange(part.position, transfer.position), transfer.position});
      if (transfer.outgoing) {
        mail[{transfer.peer, transfer.value}] = device.Read(transfer.buffer);
        continue;
      }
      const auto letter = mail.extract({rank, transfer.value});
      if (letter.empty()) return;
      device.backend().Upload(std::as_bytes(std::span(letter.mapped())), transfer.buffer);
    }
  };
  for (size_t round = 0; round < whole.nodes.size(); ++round) {
    for (int rank = 0; rank < workers; ++rank) advance(rank);
  }
  EXPECT_TRUE(mail.empty());
  for (Worker& part : parts) {
    EXPECT_EQ(part.next_transfer, part.transfers.size()) << "the workers wait for each other";
    part.program->Enqueue(part.blocks, {part.position, part.program->size()});
  }
  Floats2d result = contents;
  const std::vector<int> producers = whole.Producers();
  for (const auto& [value, location] : whole.outputs) {
    const Worker& home = parts[whole.nodes[producers[value]].scope.worker];
    result[location.block] = device.Read(home.blocks[location.block]);
  }
  return result;
}

TEST(CutTest, RandomPartitionsKeepTheBitsAndNeverDeadlock) {
  constexpr int kWorkers = 3;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Graph graph = Prune(RandomGraph(seed));
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      graph.nodes[i].scope.worker = static_cast<int>(RandomStream(seed).Bits(i / 3) % kWorkers);
    }
    Floats2d contents = RandomGraphInputs(seed);
    const Floats2d expected = RunGraph(graph, contents);
    while (contents.size() < expected.size()) {
      contents.emplace_back(expected[contents.size()].size());
    }
    ASSERT_EQ(Bits(RunCut(graph, kWorkers, contents)), Bits(expected)) << "seed " << seed;
  }
}

TEST(CutTest, SendsAValueOnceToEachWorkerThatReadsIt) {
  Graph graph;
  const Value x = Exp(graph.AddInput({{2}}, {0, 0}));
  graph.scope.worker = 1;
  graph.AddOutput(x * x + x, {1, 0});
  EXPECT_EQ(Count<node::Send>(Cut(graph, 0)), 1);
  EXPECT_EQ(Count<node::Receive>(Cut(graph, 1)), 1);
  EXPECT_TRUE(Cut(graph, 0).outputs.empty());
  EXPECT_TRUE(Cut(graph, 2).nodes.empty());
}

}  // namespace
}  // namespace lionet
