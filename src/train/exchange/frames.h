// Between device memory and frames.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/range.h"
#include "comm/endpoint.h"
#include "runtime/device.h"

namespace lionet {

inline Buffer Floats(Buffer buffer, Range range) {
  return Floats(buffer, range.first, range.size());
}

// A copy, in float32 or rounded to the nearest bfloat16.
Frame ToFrame(std::span<const float> floats, bool bfloat16 = false);
Frame ToFrame(Device& device, Buffer from);
// Unless it is rounded, the frame is the readout's own memory.
Frame ToFrame(const std::shared_ptr<Readout>& readout, bool bfloat16);

// These tell the two formats apart by the frame's size, and throw if it is neither's.
std::vector<float> FromFrame(const Frame& frame, size_t count);
void FromFrame(Device& device, const Frame& frame, Buffer to);

// The tensor of a message, where it has arrived: in memory that the device can read, or in frames.
struct ReceivedTensor {
  uint64_t bytes = 0;  // 0 if the message has none.
  std::optional<Buffer> memory{};
  // Keeps that memory from being used again. Without it, the memory is the sender's own.
  std::shared_ptr<const void> holder{};
  std::map<uint64_t, Frame> frames{};  // By the first of the tensor's bytes that each stands for.

  // Throws unless `to` is of its size.
  void CopyTo(Device& device, Buffer to) const;
  void RequireSize(uint64_t expected) const;
};

using TensorReceiver = std::function<void(const wire::Header&, const ReceivedTensor&)>;

}  // namespace lionet
