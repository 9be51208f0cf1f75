// Windows of blocks that lie in the arena only for a while.
#include "runtime/streaming.h"

#include <gmock/gmock.h>

#include <cmath>

#include "graph/graph_runner.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using Times = std::tuple<int, size_t, size_t, size_t>;

BlockWindow WindowAt(int block, int number, uint64_t bytes = kAlignment) {
  return {{block, number * bytes}, bytes, number};
}

// The windows' ids and times, if position i touches window `order[i]` of block 0.
std::vector<Times> TimesOf(const Streaming& streaming, const std::vector<int>& order) {
  std::vector<Touch> touches;
  touches.reserve(order.size());
  for (const int number : order) touches.push_back({WindowAt(0, number).at, touches.size()});
  std::vector<Times> times;
  for (const Stay& stay : PlanStays(streaming, touches, order.size())) {
    times.emplace_back(stay.window.id, stay.first, stay.ready, stay.end);
  }
  return times;
}

TEST(StreamingTest, AWindowIsFetchedOneAheadAndAgainOnTheWayBack) {
  const Streaming streaming{.fetched = {WindowAt(0, 0), WindowAt(0, 1), WindowAt(0, 2)}};
  EXPECT_THAT(
      TimesOf(streaming, {0, 1, 2, 2, 1, 0}),
      ElementsAre(Times(0, 0, 0, 1), Times(1, 0, 1, 5), Times(2, 1, 2, 4), Times(0, 2, 5, 6)));
}

TEST(StreamingTest, WindowsLeaveInTheirOrderAndKeepTheirMemoryForTwoMore) {
  Streaming streaming;
  for (const int number : {0, 1, 2, 3}) {
    streaming.sent.push_back({WindowAt(0, number), WindowAt(0, number == 2 ? 9 : number)});
  }
  EXPECT_THAT(
      TimesOf(streaming, {1, 0, 2, 9, 3, 8}),
      ElementsAre(Times(0, 1, 2, 4), Times(1, 0, 2, 6), Times(2, 2, 4, 6), Times(3, 4, 6, 6)));
}

// Each window is spoilt for as long as its contents are not promised.
TEST(StreamingTest, RandomGraphsKeepTheirBits) {
  constexpr uint64_t kBytes = 36 * sizeof(float);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Graph graph = RandomGraph(seed);
    Streaming streaming;
    for (int block = 0; block < kRandomGraphInputs; ++block) {
      streaming.fetched.push_back({{block, 0}, kBytes, block});
    }
    for (int block = kRandomGraphInputs; Output & output : graph.outputs) {
      output.location = {block, 0};
      const BlockWindow window{output.location, graph.types[output.value].bytes(), block++};
      streaming.sent.push_back({window, window});
    }
    const Floats2d expected = RunGraph(graph, RandomGraphInputs(seed));

    Device device = OpenTestDevice();
    Program program(device, graph, {.fuse = false, .streaming = streaming});
    Floats2d results = RandomGraphInputs(seed);
    results.resize(expected.size());
    Hooks hooks{
        .start_fetch = [&](const Stay& stay,
                           Buffer memory) { device.Write(results[stay.window.id], memory); },
        .finish_fetch = [](const Stay& /*stay*/) {}};
    for (const auto& [stay, memory] : program.Stays()) {
      if (stay.fetched) continue;
      hooks.Pause(stay.end, [&, id = stay.window.id, from = memory] {
        results[id] = device.Read(from);
        device.Write(std::vector<float>(results[id].size(), NAN), from);
      });
    }
    Capture(device, program, {}, hooks)();
    ASSERT_EQ(results, expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace lionet
