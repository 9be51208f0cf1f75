// Device memory that other processes map, through the IPC handles of CUDA's virtual memory calls.
// Unlike those of cudaIpcGetMemHandle they are counted, so the memory outlives an owner that is
// killed while a peer reads it, and a peer can be given leave only to read.
#pragma once

#include <optional>

#include "runtime/backend.h"

namespace lionet::cuda {

// The device is the calling thread's. Nothing if it has no such memory, or no room.
std::optional<SharedAllocation> AllocateShared(int device, uint64_t bytes);
// Throws if the device cannot reach the one that holds the memory.
Allocation MapShared(int device, const Descriptor& memory, uint64_t bytes);

}  // namespace lionet::cuda
