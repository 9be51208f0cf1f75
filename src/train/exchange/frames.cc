#include "train/exchange/frames.h"

#include <cstring>

#include "base/dtype.h"
#include "base/fail.h"

namespace lionet {
namespace {

Frame ToBfloat16(std::span<const std::byte> floats) {
  Frame frame(floats.size() / 2);
  ConvertNumbers<float, Bfloat16>(floats.data(), floats.size() / sizeof(float),
                                  frame.bytes().data());
  return frame;
}

}  // namespace

Frame ToFrame(std::span<const float> floats, bool bfloat16) {
  if (bfloat16) return ToBfloat16(std::as_bytes(floats));
  Frame frame(floats.size_bytes());
  std::memcpy(frame.bytes().data(), floats.data(), floats.size_bytes());
  return frame;
}

Frame ToFrame(Device& device, Buffer from) {
  Frame frame(from.size);
  device.backend().Download(from, frame.bytes());
  return frame;
}

Frame ToFrame(const std::shared_ptr<Readout>& readout, bool bfloat16) {
  return bfloat16 ? ToBfloat16(readout->bytes()) : Frame(readout->bytes(), readout);
}

std::vector<float> FromFrame(const Frame& frame, size_t count) {
  const std::span<const std::byte> bytes = frame.bytes();
  std::vector<float> floats(count);
  if (bytes.size() == count * sizeof(float)) {
    std::memcpy(floats.data(), bytes.data(), bytes.size());
    return floats;
  }
  if (bytes.size() != count * sizeof(uint16_t)) {
    throw RunFailed("a frame of {} bytes arrived in place of {} numbers", bytes.size(), count);
  }
  ConvertNumbers<Bfloat16, float>(bytes.data(), count, floats.data());
  return floats;
}

void FromFrame(Device& device, const Frame& frame, Buffer to) {
  if (frame.bytes().size() == to.size) return device.backend().Upload(frame.bytes(), to);
  device.Write(FromFrame(frame, to.size / sizeof(float)), to);
}

void ReceivedTensor::RequireSize(uint64_t expected) const {
  if (bytes != expected) throw RunFailed("{} bytes arrived in place of {}", bytes, expected);
}

void ReceivedTensor::CopyTo(Device& device, Buffer to) const {
  RequireSize(to.size);
  if (memory) device.backend().Copy(*memory, to);
  for (auto frame = frames.begin(); frame != frames.end(); ++frame) {
    const uint64_t end = std::next(frame) == frames.end() ? bytes : std::next(frame)->first;
    FromFrame(device, frame->second, to.View(frame->first, end - frame->first));
  }
}

}  // namespace lionet
