// Large blocks of host memory: the process's own, and those that it shares with others.
#pragma once

#include <optional>

#include "runtime/backend.h"

namespace lionet::cpu {

// These are the Backend's functions of the same names.
Allocation Allocate(uint64_t bytes);
std::optional<SharedAllocation> AllocateShared(uint64_t bytes);
Allocation Map(const Descriptor& memory, uint64_t bytes);

}  // namespace lionet::cpu
