// The memory plan, programs, and the choice of devices.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "graph/differentiate.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "runtime/memory_plan.h"
#include "runtime/occupancy.h"
#include "support/errors.h"

namespace lionet {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Le;

constexpr uint64_t kUnlimited = uint64_t{1} << 40;

MemoryPlan Planned(const Graph& graph, uint64_t largest_arena, uint64_t scratch_bytes = 0) {
  MemoryPlan plan(graph);
  plan.PlanArenas(std::vector(graph.nodes.size(), scratch_bytes), largest_arena);
  return plan;
}

// A simulated memory that knows which value each byte holds. Walking a plan through it shows any
// value that is overwritten while something has still to read it.
class Tenancy {
 public:
  static constexpr int kScratch = -1;

  void Write(const Address& at, uint64_t bytes, int tenant) {
    std::vector<int>& memory = memories_[{at.space, at.index}];
    memory.resize(std::max<size_t>(memory.size(), at.offset + bytes), kScratch);
    std::fill_n(&memory[at.offset], bytes, tenant);
  }
  bool Holds(const Address& at, uint64_t bytes, int tenant) {
    const std::vector<int>& memory = memories_[{at.space, at.index}];
    return at.offset + bytes <= memory.size() &&
           std::all_of(&memory[at.offset], &memory[at.offset] + bytes,
                       [&](int held) { return held == tenant; });
  }

 private:
  std::map<std::pair<Address::Space, int>, std::vector<int>> memories_;
};

void ExpectSound(const Graph& graph, const MemoryPlan& plan, uint64_t scratch_bytes) {
  Tenancy memory;
  std::map<ValueId, ValueId> roots;
  const auto write = [&](ValueId value) {
    memory.Write(plan.address(value), graph.types[value].bytes(), roots[value] = value);
  };
  const auto intact = [&](ValueId value) {
    return memory.Holds(plan.address(value), graph.types[value].bytes(), roots.at(value));
  };
  const auto in_block = [](const Location& at) {
    return Address{Address::Space::kBlock, at.block, at.offset};
  };
  for (const Node& node : graph.nodes) {
    if (node.As<node::Input>() != nullptr || node.As<node::Constant>() != nullptr)
      write(node.outputs[0]);
  }
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    if (node.As<node::View>() != nullptr) roots[node.outputs[0]] = roots.at(node.inputs[0]);
    if (node.As<Op>() == nullptr) continue;
    if (plan.IsFree(position)) {
      roots[node.outputs[0]] = roots.at(node.inputs[0]);
      continue;
    }
    // Only a Map that sums nothing has read its inputs by the time that it writes.
    const bool reads_first = node.AsMap() != nullptr && node.AsMap()->sums == 0;
    if (!reads_first) std::ranges::for_each(node.outputs, write);
    memory.Write(plan.scratch(position), scratch_bytes, Tenancy::kScratch);
    ASSERT_TRUE(std::ranges::all_of(node.inputs, intact)) << "node " << position;
    if (reads_first) std::ranges::for_each(node.outputs, write);
    memory.Write(plan.scratch(position), scratch_bytes, Tenancy::kScratch);
    ASSERT_TRUE(std::ranges::all_of(node.outputs, intact)) << "node " << position;
  }
  for (const Output& copy : plan.copies()) ASSERT_TRUE(intact(copy.value));
  for (const auto& [value, location] : plan.copies()) {
    memory.Write(in_block(location), graph.types[value].bytes(), roots.at(value));
  }
  for (const auto& [value, location] : graph.outputs) {
    ASSERT_TRUE(memory.Holds(in_block(location), graph.types[value].bytes(), roots.at(value)));
  }
}

TEST(MemoryPlanTest, NoLiveValueOfARandomGraphIsOverwritten) {
  constexpr uint64_t kScratchBytes = 300;
  size_t most_arenas = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    for (const Graph& graph : {RandomGraph(seed), Lower(RandomGraph(seed), Precision::kFp32)}) {
      for (const uint64_t largest : {kUnlimited, 3 * kAlignment}) {
        const MemoryPlan plan = Planned(graph, largest, kScratchBytes);
        ExpectSound(graph, plan, kScratchBytes);
        EXPECT_THAT(plan.arena_bytes(), Each(Le(largest)));
        most_arenas = std::max(most_arenas, plan.arena_bytes().size());
      }
    }
  }
  EXPECT_GT(most_arenas, 2);
}

// Against a table of every byte at every time. Sizes repeat, as they do in a net.
TEST(OccupancyTest, FindsTheLowestGapAmongRandomTensors) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    uint64_t rolls = 0;
    const auto roll = [&](int64_t sides) {
      return static_cast<int64_t>(RandomStream(seed).Bits(rolls++) % sides);
    };
    const int64_t end = 1 + roll(40);
    Occupancy occupancy(end);
    std::vector<uint64_t> busy(1024);  // For each byte, a bit for each time.
    int64_t bytes = 1;
    for (int tensor = 0; tensor < 100; ++tensor) {
      if (roll(8) == 0) bytes = 1 + roll(7);
      const int64_t first = roll(end);
      const Range times = {first, first + 1 + roll(1 + roll(end - first))};
      const uint64_t mask = ((uint64_t{1} << times.size()) - 1) << first;
      const auto gap = std::search_n(busy.begin(), busy.end(), bytes, mask,
                                     [](uint64_t a, uint64_t b) { return (a & b) == 0; });
      ASSERT_EQ(occupancy.LowestGap(times, bytes), gap - busy.begin()) << seed << " " << tensor;
      occupancy.Take(times, gap - busy.begin(), bytes);
      std::for_each_n(gap, bytes, [&](uint64_t& byte) { byte |= mask; });
    }
  }
}

TEST(BlockIndexTest, FindsExactlyWhatOverlaps) {
  const BlockIndex index({{{1, 0}, 100, 0}, {{1, 8}, 8, 1}, {{1, 40}, 8, 2}, {{0, 0}, 900, 3}});
  EXPECT_THAT(index.Overlapping({1, 16}, 24), ElementsAre(0));
  EXPECT_THAT(index.Overlapping({1, 15}, 26), testing::UnorderedElementsAre(0, 1, 2));
  EXPECT_THAT(index.Overlapping({1, 100}, 8), ElementsAre());
  EXPECT_THAT(index.Overlapping({0, 899}, 8), ElementsAre(3));
  EXPECT_THAT(index.Overlapping({2, 0}, 8), ElementsAre());
}

// Its activations are all alive at the turn to backward, and its weights are updated in place.
TEST(MemoryPlanTest, ADeepNetKeepsOneActivationALayer) {
  constexpr int kDepth = 500;
  constexpr uint64_t kBytes = 8 * 8 * sizeof(float);
  Graph graph;
  Value x = graph.AddInput({{8, 8}}, {0, 0});
  std::vector<ValueId> weights;
  for (int layer = 0; layer < kDepth; ++layer) {
    weights.push_back(graph.AddInput({{8, 8}}, {1, layer * kBytes}).id());
    x = Tanh(MatMul(x, Value(graph, weights.back())));
  }
  const auto gradients = Differentiate(graph, {{x.id()}}, weights);
  for (int layer = 0; layer < kDepth; ++layer) {
    graph.AddOutput(Value(graph, weights[layer]) - gradients[layer].value(), {1, layer * kBytes});
  }
  const Graph lowered = Lower(graph, Precision::kFp32);
  const MemoryPlan plan = Planned(lowered, kUnlimited, 1);
  ExpectSound(lowered, plan, 1);
  EXPECT_TRUE(plan.copies().empty());
  EXPECT_THAT(plan.arena_bytes(), ElementsAre(Le((kDepth + 4) * kBytes)));
}

TEST(MemoryPlanTest, AChainNeedsRoomForTwoOfItsValues) {
  Graph graph;
  Value x = graph.AddInput({{16, 16}}, {0, 0});
  for (int i = 0; i < 10; ++i) x = Tanh(Transpose(x, {1, 0}));
  graph.AddOutput(x, {1, 0});
  EXPECT_THAT(Planned(graph, kUnlimited).arena_bytes(), ElementsAre(2048));
  EXPECT_THAT(Planned(graph, 1500).arena_bytes(), ElementsAre(1024, 1024));
}

TEST(MemoryPlanTest, NamesTheLayerOfATensorThatNoArenaCanHold) {
  Graph graph;
  graph.scope.layer = "wide";
  graph.AddOutput(Sum(Fill(graph, {1024}, 1), 0), {0, 0});
  EXPECT_BAD_INPUT(Planned(graph, 1024), "'wide'", "4.0 KiB", "1.0 KiB");
}

TEST(MemoryPlanTest, AMapWritesOverItsInputWithoutACopy) {
  Graph graph;
  graph.AddOutput(graph.AddInput({{2}}, {0, 0}) * 2, {0, 0});
  const MemoryPlan plan = Planned(graph, kUnlimited);
  EXPECT_TRUE(plan.copies().empty());
  EXPECT_TRUE(plan.arena_bytes().empty());
  EXPECT_THAT(RunGraph(graph, {{1, 2}})[0], ElementsAre(2, 4));
}

TEST(MemoryPlanTest, AnOverwrittenInputIsReadAsItWasBefore) {
  Graph graph;
  const Value a = graph.AddInput({{2, 2}}, {0, 0});
  const Value b = graph.AddInput({{2, 2}}, {1, 0});
  const Value c = graph.AddInput({{2, 2}}, {2, 0});
  graph.AddOutput(Transpose(a, {1, 0}), {0, 0});
  graph.AddOutput(c, {1, 0});
  graph.AddOutput(Reshape(b, {4}), {2, 0});
  graph.AddOutput(a, {3, 0});
  const std::vector<float> tens(4, 10);
  const std::vector<float> nines(4, 9);
  for (const Graph& variant : {graph, FuseMaps(graph)}) {
    EXPECT_EQ(RunGraph(variant, {{1, 2, 3, 4}, tens, nines}),
              Floats2d({{1, 3, 2, 4}, nines, tens, {1, 2, 3, 4}}));
  }
}

TEST(ProgramTest, ACapturePausesBetweenItsKernels) {
  Graph graph;
  const Value x = graph.AddInput({{1}}, {0, 0});
  graph.AddOutput(x + 1, {1, 0});
  graph.AddOutput(x + 2, {2, 0});
  Device device = OpenTestDevice();
  const Blocks blocks = UploadBlocks(device, {{5}, {0}, {0}});
  Program program(device, graph, {.fuse = false});
  const Program::Span first = program.Uses({1, 0}, sizeof(float));
  Floats2d seen;
  const auto look = [&] { seen.push_back({device.Read(blocks[1])[0], device.Read(blocks[2])[0]}); };
  Hooks hooks;
  for (const size_t position : {first.begin, first.end, program.size()})
    hooks.Pause(position, look);
  Capture(device, program, blocks, hooks)();
  EXPECT_EQ(seen, Floats2d({{0, 0}, {6, 0}, {6, 7}}));
}

// It has one value between its two kernels.
Graph NegatedTranspose(int64_t side) {
  Graph graph;
  const Value x = graph.AddInput({{side, side}}, {0, 0});
  graph.AddOutput(-Transpose(x, {1, 0}), {1, 0});
  return graph;
}

TEST(ProgramTest, ProgramsThatShareAnArenaTakeTheMemoryOfTheLargest) {
  Device device = OpenTestDevice();
  const Blocks small_blocks = UploadBlocks(device, {{1, 2, 3, 4}, {0, 0, 0, 0}});
  const Blocks large_blocks = UploadBlocks(device, {UniformFloats(256, 0), UniformFloats(256, 1)});
  const uint64_t before = device.allocated_bytes();
  const Program alone(device, NegatedTranspose(16));
  const uint64_t alone_bytes = device.allocated_bytes() - before;
  EXPECT_GE(alone_bytes, 256 * sizeof(float));
  const auto arena = std::make_shared<Arena>();
  Program small(device, NegatedTranspose(2), {.arena = arena});
  Program large(device, NegatedTranspose(16), {.arena = arena});
  arena->Allocate(device);
  EXPECT_EQ(device.allocated_bytes() - before, 2 * alone_bytes);
  large.Enqueue(large_blocks);
  small.Enqueue(small_blocks);
  EXPECT_THAT(device.Read(small_blocks[1]), ElementsAre(-1, -3, -2, -4));
  EXPECT_EQ(device.Read(large_blocks[1]),
            RunGraph(NegatedTranspose(16), {UniformFloats(256, 0)})[1]);
}

TEST(DeviceTest, NamesABlockThatNoAllocationCanHold) {
  Device device = DryRunDevice(AnyDevice(false, 1024), Precision::kFp32);
  EXPECT_EQ(device.Allocate(1024, "the inputs").size, 1024);
  EXPECT_BAD_INPUT(device.Allocate(2048, "the inputs"), "the inputs", "2.0 KiB", "1.0 KiB");
}

TEST(DeviceTest, AllocatesZeroedMemoryAndCountsIt) {
  Device device = OpenTestDevice();
  constexpr int64_t kCount = 70001;  // Past the first upload, and no power of two.
  const Buffer buffer = UploadBlocks(device, {std::vector<float>(kCount, 1)})[0];
  device.Zero(Floats(buffer, 1, kCount - 2));
  const std::vector<float> numbers = device.Read(buffer);
  EXPECT_EQ(std::ranges::count(numbers, 0), kCount - 2);
  EXPECT_EQ(numbers.front() + numbers.back(), 2);
  EXPECT_THAT(device.Read(device.Allocate(40)), Each(0));
  EXPECT_EQ(device.allocated_bytes(), buffer.size + 40);
}

TEST(DeviceTest, ALargeBlockIsZeroEvenAfterAnotherWasFreed) {
  constexpr int64_t kCount = (3 << 20) + 1;  // Several huge pages, and a part of one.
  for (int round = 0; round < 3; ++round) {
    Device device = OpenTestDevice();
    const Buffer buffer = device.Allocate(kCount * sizeof(float));
    EXPECT_EQ(std::ranges::count(device.Read(buffer), 0), kCount);
    device.Write(std::vector<float>(kCount, 1), buffer);
  }
}

TEST(DevicesTest, ParsesRequests) {
  EXPECT_EQ(ParseDeviceRequest("opencl:12").kind, "opencl");
  EXPECT_EQ(ParseDeviceRequest("opencl:12").index, 12);
  EXPECT_FALSE(ParseDeviceRequest("cuda").index.has_value());
  for (const std::string text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "auto:0", "cuda:1e99"}) {
    EXPECT_BAD_INPUT(ParseDeviceRequest(text), "'" + text + "' is not a device");
  }
  EXPECT_BAD_INPUT(ChooseDevice("cpu:1"), "no device cpu:1");
}

TEST(DevicesTest, AutoTakesAGpuOrSaysWhyNot) {
  const DeviceChoice choice = ChooseDevice("auto");
  if (choice.device.is_gpu) return;
  EXPECT_EQ(DeviceId(choice.device), "cpu");
  EXPECT_THAT(choice.passed_over,
              ElementsAre(testing::StartsWith("cuda: "), testing::StartsWith("opencl: ")));
}

}  // namespace
}  // namespace lionet
