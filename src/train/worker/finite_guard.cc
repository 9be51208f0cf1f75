#include "train/worker/finite_guard.h"

namespace lionet {
namespace {

// Block 0 is the state, and the watched buffers follow. A sum is finite only if its terms are.
Graph GuardGraph(const std::vector<Buffer>& watched) {
  Graph graph;
  graph.scope.layer = "finite check";
  Value healthy = graph.AddInput({{1}}, {0, 0});
  for (int i = 0; i < std::ssize(watched); ++i) {
    const auto floats = static_cast<int64_t>(watched[i].size / sizeof(float));
    if (floats == 0) continue;
    Value numbers = graph.AddInput({{floats}}, {1 + i, 0});
    // Rows of a long buffer let all threads take part.
    constexpr int64_t kLong = 1 << 16;
    if (floats >= kLong && floats % kGrain == 0) {
      numbers = Reshape(Sum(Reshape(numbers, {-1, kGrain}), 0), {-1});
    }
    healthy = healthy * Equal((floats > 1 ? Sum(numbers, 0) : numbers) * 0, 0);
  }
  graph.AddOutput(healthy, {0, 0});
  graph.AddOutput(graph.AddInput({{1}}, {0, kAlignment}) + healthy, {0, kAlignment});
  return graph;
}

}  // namespace

FiniteGuard::FiniteGuard(Device& device, const std::vector<Buffer>& watched)
    : device_(device),
      state_(device.Allocate(kAlignment + sizeof(float))),
      blocks_({state_}),
      program_(device, GuardGraph(watched)) {
  blocks_.insert(blocks_.end(), watched.begin(), watched.end());
}

void FiniteGuard::Reset(int64_t step) {
  first_step_ = step;
  std::vector<float> state(kGrain + 1);
  state[0] = 1;
  device_.Write(state, state_);
}

int64_t FiniteGuard::HealthyUntil() {
  return first_step_ + static_cast<int64_t>(device_.Read(state_)[kGrain]);
}

std::optional<int64_t> FiniteGuard::DroppedAt() {
  constexpr float kMany = 1 << 20;
  const std::vector<float> state = device_.Read(state_);
  const int64_t step = first_step_ + static_cast<int64_t>(state[kGrain]);
  if (state[0] == 0) return step;
  if (state[kGrain] > kMany) Reset(step);
  return std::nullopt;
}

}  // namespace lionet
