// Between device memory and frames.
#pragma once

#include "base/range.h"
#include "comm/mailbox.h"
#include "runtime/device.h"

namespace lionet {

inline Buffer Floats(Buffer buffer, Range range) {
  return Floats(buffer, range.first, range.size());
}

Frame ToFrame(Device& device, Buffer from);
// Throws unless the frame has the buffer's size.
void FromFrame(Device& device, const Frame& frame, Buffer to);

wire::Floats FloatsAt(int holder, int slot, int64_t first, int64_t step);

// Sends the driver a version (see UpdateBlock) that covers `range` of a holder's block.
void SendVersion(Mailbox& mailbox, Device& device, Buffer version, int holder, Range range,
                 int64_t step);
// Takes one of the driver's frames into such a version.
void LoadIntoVersion(Device& device, const Letter& letter, Buffer version, Range range);

}  // namespace lionet
