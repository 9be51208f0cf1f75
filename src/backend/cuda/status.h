// Return codes of the CUDA runtime as Errors, and ownership of its handles.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "backend/kernels/driver.h"
#include "base/fail.h"
#include "runtime/backend.h"

namespace lionet::cuda {

// `action` completes "CUDA could not ...".
inline void Check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a library that looks later would take this error for its own.
  throw RunFailed("CUDA could not {}: {} ({})", action, cudaGetErrorString(status),
                  cudaGetErrorName(status));
}

using kernels::Owned;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline Event MakeEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

// A buffer's handle is the device address of its allocation.
inline void* Address(const Buffer& buffer) {
  return static_cast<std::byte*>(buffer.handle) + buffer.offset;
}

// An empty allocation if the device has no room.
inline Allocation TryAllocate(uint64_t bytes) {
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return {};
  }
  Check(status, "allocate memory");
  return {std::shared_ptr<void>(address, cudaFree), bytes};
}

}  // namespace lionet::cuda
