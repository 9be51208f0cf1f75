#include "train/exchange/tree_sum.h"

namespace lionet {

std::vector<Range> Subtrees(Range run, int64_t leaves) {
  std::vector<Range> stack;
  for (int64_t leaf = run.first; leaf < run.end; ++leaf) {
    Range top{leaf, leaf + 1};
    for (; !stack.empty() && AreSiblings(stack.back(), top, leaves); stack.pop_back()) {
      top.first = stack.back().first;
    }
    stack.push_back(top);
  }
  return stack;
}

size_t StackDepth(std::span<const Pass> passes) {
  size_t sums = 0;
  for (size_t done = 1; done < passes.size(); ++done) {
    sums = std::max(sums, SubtreesOf(passes.first(done)).size());
  }
  return sums + 1;
}

void Adder::Prepare(uint64_t bytes) {
  if (bytes == 0 || programs_.contains(bytes)) return;
  Graph graph;
  graph.scope.layer = "sum of micro-batches";
  const TensorType type{{static_cast<int64_t>(bytes / sizeof(float))}};
  const Value a = graph.AddInput(type, {0, 0});
  graph.AddOutput(a + graph.AddInput(type, {1, 0}), {2, 0});
  programs_.try_emplace(bytes, device_, std::move(graph));
}

void Adder::Add(Buffer a, Buffer b, Buffer sum) {
  if (sum.size > 0) programs_.at(sum.size).Enqueue({a, b, sum});
}

}  // namespace lionet
