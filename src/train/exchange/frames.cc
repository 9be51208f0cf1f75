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

Frame ToFrame(Device& device, Buffer from, bool bfloat16) {
  if (bfloat16) return ToBfloat16(device.backend().StartDownload(from)->bytes());
  Frame frame(from.size);
  device.backend().Download(from, frame.bytes());
  return frame;
}

Outbox::FrameSource LendFrame(Device& device, Buffer from, bool bfloat16) {
  // Shared, so that a frame for several peers is made once.
  return [readout = device.backend().StartDownload(from), bfloat16,
          frame = std::make_shared<std::optional<Frame>>()](bool wait) {
    if (!*frame && (wait || readout->ready())) {
      *frame = bfloat16 ? ToBfloat16(readout->bytes()) : Frame(readout->bytes(), readout);
    }
    return *frame;
  };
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

}  // namespace lionet
