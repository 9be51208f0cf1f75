#include "train/server/gradient_sum.h"

#include "base/fail.h"

namespace lionet {

Buffer BufferPool::Take(uint64_t bytes) {
  std::vector<Buffer>& spare = spare_[bytes];
  if (spare.empty()) return device_.Allocate(bytes);
  const Buffer buffer = spare.back();
  spare.pop_back();
  return buffer;
}

std::vector<int> GradientSum::Add(int worker, Range leaves, ReceivedTensor gradient) {
  if (leaves.first < 0 || leaves.size() < 1 || leaves.end > tools_.leaves ||
      !round_.try_emplace(leaves, Arrival{worker, std::move(gradient)}).second) {
    throw RunFailed("worker {} sent micro-batches {} to {} of {} out of turn", worker, leaves.first,
                    leaves.end, tools_.leaves);
  }
  arrived_leaves_ += leaves.size();
  if (arrived_leaves_ % tools_.round_leaves != 0 && arrived_leaves_ < tools_.leaves) return {};

  std::vector<int> workers;
  for (const auto& [subtree, arrival] : round_) {
    Push(subtree, arrival.gradient);
    workers.push_back(arrival.worker);
  }
  for (Subtree& subtree : stack_) {
    if (std::exchange(subtree.pooled, true)) continue;
    const Buffer borrowed = std::exchange(subtree.sum, tools_.pool.Take(subtree.sum.size));
    tools_.device.backend().Copy(borrowed, subtree.sum);
  }
  round_.clear();
  return workers;
}

void GradientSum::Push(Range leaves, const ReceivedTensor& gradient) {
  Subtree top{leaves, gradient.memory.value_or(Buffer()), !gradient.memory};
  if (top.pooled) gradient.CopyTo(tools_.device, top.sum = tools_.pool.Take(gradient.bytes));
  for (; !stack_.empty() && AreSiblings(stack_.back().leaves, top.leaves, tools_.leaves);
       stack_.pop_back()) {
    const Subtree& left = stack_.back();
    const Buffer sum = left.pooled  ? left.sum
                       : top.pooled ? top.sum
                                    : tools_.pool.Take(gradient.bytes);
    tools_.adder.Add(left.sum, top.sum, sum);
    if (left.pooled && top.pooled) tools_.pool.Give(top.sum);
    top = {{left.leaves.first, top.leaves.end}, sum, true};
  }
  stack_.push_back(top);
}

std::optional<Buffer> GradientSum::whole() const {
  if (stack_.empty() || stack_[0].leaves.size() < tools_.leaves) return std::nullopt;
  return stack_[0].sum;
}

void GradientSum::Clear() {
  for (const Subtree& subtree : std::exchange(stack_, {})) tools_.pool.Give(subtree.sum);
  round_.clear();
  arrived_leaves_ = 0;
}

}  // namespace lionet
