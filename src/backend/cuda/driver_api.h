// The driver's functions are reached through the runtime, so that the module links and loads on a
// machine with no driver.
#pragma once

#include <cuda.h>

#include "backend/cuda/status.h"

namespace lionet::cuda {

template <typename Function>
Function* FindInDriver(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 13000
  Check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault),
        "reach the driver");
#else
  Check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault), "reach the driver");
#endif
  if (address == nullptr) throw RunFailed("the NVIDIA driver has no {}; update it", name);
  return reinterpret_cast<Function*>(address);
}

// As for the runtime's codes.
inline void Check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  FindInDriver<decltype(cuGetErrorString)>("cuGetErrorString")(result, &text);
  throw RunFailed("CUDA could not {}: {}", action, text != nullptr ? text : "unknown error");
}

}  // namespace lionet::cuda
