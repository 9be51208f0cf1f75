#include "train/frames.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/fail.h"

namespace lionet {

Frame ToFrame(Device& device, Buffer from) {
  Frame frame(from.size);
  device.backend().Download(from, frame.bytes());
  return frame;
}

void FromFrame(Device& device, const Frame& frame, Buffer to) {
  if (frame.bytes().size() != to.size) {
    throw RunFailed("a frame of {} bytes arrived in place of {}", frame.bytes().size(), to.size);
  }
  device.backend().Upload(frame.bytes(), to);
}

wire::Floats FloatsAt(int holder, int slot, int64_t first, int64_t step) {
  wire::Floats floats;
  floats.set_holder(holder);
  floats.set_slot(slot);
  floats.set_first(first);
  floats.set_step(step);
  return floats;
}

void SendVersion(Mailbox& mailbox, Device& device, Buffer version, int holder, Range range,
                 int64_t step) {
  for (int slot = 0; slot * range.size() * sizeof(float) < version.size; ++slot) {
    for (int64_t done = 0; done < range.size(); done += kFrameFloats) {
      wire::Header header;
      *header.mutable_state() = FloatsAt(holder, slot, range.first + done, step);
      const int64_t count = std::min(kFrameFloats, range.size() - done);
      mailbox.Send(kDriver, header,
                   ToFrame(device, Floats(version, slot * range.size() + done, count)));
    }
  }
}

void LoadIntoVersion(Device& device, const Letter& letter, Buffer version, Range range) {
  const wire::Floats& floats = letter.header.state();
  const int64_t first = floats.slot() * range.size() + floats.first() - range.first;
  const Buffer to = Floats(version, first, letter.frame.bytes().size() / sizeof(float));
  CHECK(first >= 0 && to.offset + to.size <= version.offset + version.size);
  FromFrame(device, letter.frame, to);
}

}  // namespace lionet
