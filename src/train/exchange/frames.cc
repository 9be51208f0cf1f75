#include "train/exchange/frames.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/fault_point.h"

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

wire::Floats FloatsAt(int holder, int slot, int64_t first, int64_t step) {
  wire::Floats floats;
  floats.set_holder(holder);
  floats.set_slot(slot);
  floats.set_first(first);
  floats.set_step(step);
  return floats;
}

void SendVersion(Endpoint& endpoint, Device& device, Buffer version, int holder, Range range,
                 int64_t step) {
  const auto floats = static_cast<int64_t>(version.size / sizeof(float));
  for (int slot = 0; slot * range.size() < floats; ++slot) {
    FaultPoint("save", step);
    for (int64_t done = 0; done < range.size(); done += kFrameFloats) {
      wire::Header header;
      *header.mutable_state() = FloatsAt(holder, slot, range.first + done, step);
      const int64_t count = std::min(kFrameFloats, range.size() - done);
      endpoint.Send(kDriver, header,
                    ToFrame(device, Floats(version, slot * range.size() + done, count)));
    }
  }
}

void LoadIntoVersion(Device& device, const Message& message, Buffer version, Range range) {
  const wire::Floats& floats = message.header.state();
  FaultPoint("load", floats.step());
  const int64_t count = floats.zeros() > 0
                            ? floats.zeros()
                            : static_cast<int64_t>(message.frame.bytes().size() / sizeof(float));
  const auto slots =
      static_cast<int64_t>(version.size / sizeof(float)) / std::max<int64_t>(1, range.size());
  if (floats.slot() < 0 || floats.slot() >= slots || count == 0 || floats.first() < range.first ||
      floats.first() > range.end - count) {
    throw RunFailed("a state came for floats that this process does not hold");
  }
  const Buffer to =
      Floats(version, floats.slot() * range.size() + floats.first() - range.first, count);
  if (floats.zeros() > 0) return device.Zero(to);
  FromFrame(device, message.frame, to);
}

}  // namespace lionet
