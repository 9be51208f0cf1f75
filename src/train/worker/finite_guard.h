// A flag on the device that drops at the first training step whose loss or gradient is not finite,
// and stays down. Updates in place heed it, so the host can look at its leisure, and still finds
// the parameters that gave that step.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/program.h"

namespace lionet {

class FiniteGuard {
 public:
  // `watched` are the buffers of floats that a step must leave finite.
  FiniteGuard(Device& device, const std::vector<Buffer>& watched);

  // One float, which is 1 while all is well.
  Buffer healthy() const { return Floats(state_, 0, 1); }

  // Raises the flag. The next step is `step`.
  void Reset(int64_t step);
  // Once a step.
  void Enqueue() { program_.Enqueue(blocks_); }
  // The step at which it dropped, if it has. It waits for the device, and must be called at least
  // once in 2^24 steps.
  std::optional<int64_t> DroppedAt();
  // The step after the last healthy one. It waits for the device.
  int64_t HealthyUntil();

  std::vector<KernelTime> Profile() { return program_.Profile(blocks_); }

 private:
  Device& device_;
  Buffer state_;  // The flag and, kAlignment bytes on, the healthy steps since `first_step_`.
  Blocks blocks_;
  Program program_;
  int64_t first_step_ = 0;
};

}  // namespace lionet
