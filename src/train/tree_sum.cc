#include "train/tree_sum.h"

namespace lionet {

void Adder::Prepare(uint64_t bytes) {
  if (bytes == 0 || programs_.contains(bytes)) return;
  Graph graph;
  graph.scope.layer = "sum of pieces";
  const TensorType type{{static_cast<int64_t>(bytes / sizeof(float))}};
  const Value sum = graph.AddInput(type, {0, 0});
  graph.AddOutput(sum + graph.AddInput(type, {1, 0}), {0, 0});
  programs_[bytes] = std::make_unique<Program>(device_, graph);
}

void Adder::Add(Buffer sum, Buffer addend) {
  if (sum.size > 0) programs_.at(sum.size)->Enqueue({sum, addend});
}

}  // namespace lionet
