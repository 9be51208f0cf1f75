// Gradients are summed in one fixed binary tree over the index of their micro-batch, never in the
// order of arrival, so the sum has the same bits however the micro-batches are dealt to workers.
#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <vector>

#include "base/range.h"
#include "runtime/program.h"
#include "train/training_plan.h"

namespace lionet {

// Whether two subtrees are the children of one node. A left child covers a power of two of the
// leaves, from an even multiple of that; its sibling covers as many, or all that are left.
inline bool AreSiblings(Range left, Range right, int64_t leaves) {
  const int64_t size = left.size();
  return left.end == right.first && std::has_single_bit(static_cast<uint64_t>(size)) &&
         left.first % (2 * size) == 0 && right.end == std::min(left.end + size, leaves);
}

// The largest whole subtrees that make up a run of leaves, in order.
std::vector<Range> Subtrees(Range run, int64_t leaves);

// Those of one worker's passes.
inline std::vector<Range> SubtreesOf(std::span<const Pass> passes) {
  return Subtrees({passes.front().leaf, passes.back().leaf + 1}, passes.front().leaves);
}
// The most gradients that the worker holds at once: a pass's, and the sums of those before it.
size_t StackDepth(std::span<const Pass> passes);

// Adds buffers of floats on a device.
class Adder {
 public:
  explicit Adder(Device& device) : device_(device) {}

  // Compiles for buffers of this size, which must be done before they are added.
  void Prepare(uint64_t bytes);
  // Enqueues sum = a + b. The sum may be either of them.
  void Add(Buffer a, Buffer b, Buffer sum);

 private:
  Device& device_;
  std::map<uint64_t, Program> programs_;
};

}  // namespace lionet
