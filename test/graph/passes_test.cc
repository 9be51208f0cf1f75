// Each pass, and the memory plan, on against off: seeded random graphs must keep their bits.
#include "graph/passes.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <string>

#include "base/dtype.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"

namespace lionet {
namespace {

using testing::ElementsAre;

template <typename Kind>
int64_t Count(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.As<Kind>(); });
}

int64_t CountMaps(const Graph& graph) {
  return std::ranges::count_if(graph.nodes,
                               [](const Node& node) { return node.AsMap() != nullptr; });
}

std::vector<uint32_t> Bits(const Floats2d& blocks) {
  std::vector<uint32_t> bits;
  for (const std::vector<float>& block : blocks) {
    for (const float number : block) bits.push_back(std::bit_cast<uint32_t>(number));
  }
  return bits;
}

// With every optimisation off: each node runs, and each value has a buffer of its own.
Floats2d Interpret(const Graph& graph, Floats2d contents) {
  Device device = OpenTestDevice();
  const Blocks blocks = UploadBlocks(device, contents);
  std::vector<Buffer> values(graph.types.size());
  for (const Node& node : graph.nodes) {
    if (const auto* input = node.As<node::Input>()) {
      const Location& at = input->location;
      values[node.outputs[0]] =
          blocks[at.block].View(at.offset, graph.types[node.outputs[0]].bytes());
    } else if (const auto* constant = node.As<node::Constant>()) {
      std::vector<float> stored(constant->numbers.size());
      Encode<float>(constant->numbers, graph.types[node.outputs[0]].dtype, stored.data());
      values[node.outputs[0]] = UploadBlocks(device, {stored})[0];
    } else if (node.As<node::View>() != nullptr) {
      values[node.outputs[0]] = values[node.inputs[0]];
    } else {
      const auto kernel =
          device.Prepare({*node.As<Op>(), graph.Types(node.inputs), graph.Types(node.outputs)});
      Arguments arguments{{}, {}, device.Allocate(kernel->scratch_bytes())};
      for (const ValueId input : node.inputs) arguments.inputs.push_back(values[input]);
      for (const ValueId output : node.outputs) {
        values[output] =
            arguments.outputs.emplace_back(device.Allocate(graph.types[output].bytes()));
      }
      kernel->Enqueue(arguments);
    }
  }
  for (const auto& [value, location] : graph.outputs) {
    if (std::ssize(contents) <= location.block) contents.resize(location.block + 1);
    contents[location.block] = device.Read(values[value]);
  }
  return contents;
}

// A pass sets types itself, so nothing else holds its nodes to the shape rules.
void ExpectWellTyped(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const Op* op = node.As<Op>()) {
      EXPECT_TRUE(OutputTypes(*op, graph.Types(node.inputs)) == graph.Types(node.outputs));
    }
  }
}

TEST(PassesTest, EachKeepsTheBitsOfRandomGraphs) {
  int64_t maps_before = 0;
  int64_t maps_after = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed);
    const Graph fused = FuseMaps(graph);
    ExpectWellTyped(fused);
    maps_before += CountMaps(Prune(graph));
    maps_after += CountMaps(fused);
    const Floats2d inputs = RandomGraphInputs(seed);
    const std::vector<uint32_t> expected = Bits(Interpret(graph, inputs));
    ASSERT_EQ(Bits(Interpret(Prune(graph), inputs)), expected) << "pruned";
    ASSERT_EQ(Bits(Interpret(fused, inputs)), expected) << "fused";
    for (const auto pass : {FoldSums, HoistMaps, InlineCheapValues, FoldSlices}) {
      ExpectWellTyped(pass(fused));
      ASSERT_EQ(Bits(Interpret(pass(fused), inputs)), expected) << "after one of the last passes";
    }
    ASSERT_EQ(Bits(RunGraph(graph, inputs)), expected) << "with planned memory";
    ASSERT_EQ(Bits(RunGraph(fused, inputs)), expected) << "with all of them";
  }
  EXPECT_LT(maps_after, maps_before / 2);
}

TEST(FuseMapsTest, KeepsTheSignOfZero) {
  Graph graph;
  const Value x = graph.AddInput({{2}}, {0, 0});
  graph.AddOutput(Greater(x / 0.0F, x / -0.0F), {1, 0});
  EXPECT_THAT(RunGraph(FuseMaps(graph), {{1, -1}})[1], ElementsAre(1, 0));
}

TEST(FuseMapsTest, KeepsTheTypeOfEachResult) {
  Graph graph;
  const Value whole = Cast(graph.AddInput({{3}}, {0, 0}) * 2, DType::kInt32);
  graph.AddOutput(Cast(whole, DType::kFloat32), {1, 0});
  graph.AddOutput(Gather(Constant(graph, {4}, {10, 11, 12, 13}), whole), {2, 0});
  const Graph fused = FuseMaps(graph);
  EXPECT_EQ(CountMaps(fused), 1);
  ExpectWellTyped(fused);
  const Floats2d blocks = RunGraph(fused, {{1.7F, -0.2F, -0.9F}});
  EXPECT_EQ(Bits({blocks[1]}), Bits({{3, 0, -1}}));
  EXPECT_THAT(blocks[2], ElementsAre(13, 10, 0));
}

// As dropout has it over 3 time steps of 2 samples.
TEST(FuseMapsTest, MergesAcrossReshapes) {
  Graph graph;
  const Value x = graph.AddInput({{6, 4}}, {0, 0}) + graph.AddInput({{4}}, {1, 0});
  const Value draws = RandomUniform(graph.AddInput({{3}, DType::kInt32}, {1, 0}), {3, 2, 4},
                                    {.sample_axis = 1, .element_strides = {4, 0, 1}});
  graph.AddOutput(Exp(Reshape(x * Reshape(draws, {6, 4}), {4, 6})), {2, 0});
  EXPECT_EQ(Count<Op>(FuseMaps(graph)), 1);
  const Floats2d inputs = {UniformFloats(24, 1), UniformFloats(4, 2)};
  EXPECT_EQ(RunGraph(FuseMaps(graph), inputs), RunGraph(graph, inputs));
}

TEST(FuseMapsTest, AnActivationStoresNothingForItsGradient) {
  Graph graph;
  const Value x = graph.AddInput({{3, 3}}, {0, 0});
  const Value y = Softmax(Gelu(x));
  graph.AddOutput(Differentiate(graph, {{y.id()}}, {x.id()})[0].value(), {1, 0});
  for (const Node& node : FuseMaps(graph).nodes) EXPECT_EQ(node.outputs.size(), 1);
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

// The gradients of a net on an input [64, 16] and parameters [16], and each node's large tensors.
template <typename Net>
std::vector<std::string> PassesOverMemory(const Net& net) {
  Graph graph;
  const Value matrix = graph.AddInput({{16, 16}}, {0, 0});
  const Value x = graph.AddInput({{64, 16}}, {1, 0});
  const Value scale = graph.AddInput({{16}}, {2, 0});
  const Value shift = graph.AddInput({{16}}, {3, 0});
  const Value y = MatMul(net(x, scale, shift), matrix);
  int block = 4;
  graph.AddOutput(y, {block++, 0});
  for (const auto& gradient : Differentiate(graph, {{y.id()}}, {x.id(), scale.id(), shift.id()})) {
    graph.AddOutput(gradient.value(), {block++, 0});
  }
  const Graph lowered = Lower(FuseMaps(graph), Precision::kFp32);
  const auto large = [&](const std::vector<ValueId>& values) {
    return std::ranges::count(lowered.Types(values), 64 * 16, &TensorType::elements);
  };
  std::vector<std::string> passes;
  for (const Node& node : lowered.nodes) {
    if (node.As<Op>() == nullptr || node.AsOp<op::MatMul>() != nullptr || node.inputs.empty())
      continue;
    passes.push_back(std::string(OpName(*node.As<Op>())) + " " +
                     std::to_string(large(node.inputs)) + " -> " +
                     std::to_string(large(node.outputs)));
  }
  return passes;
}

TEST(LastPassesTest, AReluAfterABatchNormMovesNoMemoryOfItsOwn) {
  EXPECT_THAT(PassesOverMemory([](Value x, Value scale, Value shift) {
                return Relu(BatchNorm(x, scale, shift, 0.1F).output);
              }),
              ElementsAre("Moments 1 -> 0", "Map 1 -> 1", "Map 2 -> 0", "Map 2 -> 1"));
}

TEST(LastPassesTest, AnActivationThatIsSpeltOutStoresNoInnerValue) {
  const std::vector<std::function<Value(Value)>> activations = {
      [](Value x) { return x * Min(Max(x / 6 + 0.5F, 0), 1); },
      [](Value x) { return x * Sigmoid(1.702F * x); },
      [](Value x) { return x * Tanh(Log1p(Exp(x))); }};
  for (const auto& activation : activations) {
    const auto net = [&](Value x, Value scale, Value shift) {
      return activation(x * scale + shift);
    };
    EXPECT_THAT(PassesOverMemory(net), ElementsAre("Map 1 -> 1", "Map 2 -> 1", "Map 2 -> 1"));
  }
}

TEST(LastPassesTest, ALayerNormsGradientsAndItsResidualShareOnePass) {
  EXPECT_THAT(PassesOverMemory([](Value x, Value scale, Value shift) {
                return x + LayerNorm(x, scale, shift, 0.1F);
              }),
              ElementsAre("LayerNorm 1 -> 1", "Map 2 -> 1", "LayerNormGrad 2 -> 0", "Map 2 -> 1"));
}

TEST(FoldSlicesTest, GatesAreReadInPlaceButAFewRowsDoNotKeepALargeTensorAlive) {
  Graph graph;
  const std::vector<Value> gates = Split(Exp(graph.AddInput({{100, 30}}, {0, 0})), 1, 3);
  graph.AddOutput(gates[0] * gates[1] + gates[2], {1, 0});
  EXPECT_EQ(Count<Op>(FoldSlices(FuseMaps(graph))), 2);
  graph.AddOutput(-Slice(Exp(graph.AddInput({{100, 30}}, {2, 0})), 0, 7, 2), {3, 0});
  EXPECT_EQ(Count<Op>(FoldSlices(FuseMaps(graph))), 5);
}

TEST(PadProductsTest, LargeProductsGetWholePiecesAndKeepTheirResults) {
  for (const auto& [transpose_a, transpose_b] :
       {std::pair(false, false), {false, true}, {true, false}, {true, true}}) {
    Graph graph;
    const Value a = graph.AddInput({transpose_a ? Shape{501, 403} : Shape{403, 501}}, {0, 0});
    const Value b = graph.AddInput({transpose_b ? Shape{502, 501} : Shape{501, 502}}, {1, 0});
    graph.AddOutput(MatMul(a, b, {transpose_a, transpose_b, graph.AddInput({{502}}, {2, 0})}),
                    {3, 0});
    const Graph padded = PadProducts(graph);
    ExpectWellTyped(padded);
    for (const Node& node : padded.nodes) {
      if (node.AsOp<op::MatMul>() == nullptr) continue;
      for (const TensorType& type : padded.Types(node.inputs)) EXPECT_EQ(type.shape.back() % 8, 0);
    }
    // Whole numbers, which add up exactly in any order.
    Floats2d inputs = {UniformFloats(403 * 501, 1), UniformFloats(501 * 502, 2),
                       UniformFloats(502, 3)};
    for (std::vector<float>& numbers : inputs) {
      for (float& number : numbers) number = std::floor(4 * number);
    }
    EXPECT_TRUE(RunGraph(padded, inputs) == RunGraph(graph, inputs));
  }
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
