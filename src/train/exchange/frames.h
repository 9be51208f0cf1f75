// Between device memory and frames.
#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "comm/outbox.h"
#include "runtime/device.h"

namespace lionet {

inline Buffer Floats(Buffer buffer, Range range) {
  return Floats(buffer, range.first, range.size());
}

// A copy, in float32 or rounded to the nearest bfloat16.
Frame ToFrame(std::span<const float> floats, bool bfloat16 = false);
Frame ToFrame(Device& device, Buffer from, bool bfloat16 = false);
// No copy on the CPU, and on a GPU one that runs beside later kernels. So `from` must not change
// until the peer has the frame.
Outbox::FrameSource LendFrame(Device& device, Buffer from, bool bfloat16);

// These tell the two formats apart by the frame's size, and throw if it is neither's.
std::vector<float> FromFrame(const Frame& frame, size_t count);
void FromFrame(Device& device, const Frame& frame, Buffer to);

}  // namespace lionet
