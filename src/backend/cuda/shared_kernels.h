// Runs the device kernels that CUDA shares with OpenCL, which cover every op.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <future>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "backend/cuda/compiler.h"

namespace lionet::cuda {

class SharedKernels {
 public:
  SharedKernels(const cudaDeviceProp& device, cudaStream_t stream, const BackendOptions& options);

  const kernels::DeviceLimits& limits() const { return limits_; }

  // Starts to compile their kernels, in this order, on other threads.
  void Anticipate(std::span<const Signature> signatures);
  void Anticipate(std::span<const kernels::Plan> plans);
  std::unique_ptr<Kernel> Prepare(const Signature& signature);
  // Null if a kernel cannot take its group size.
  std::unique_ptr<Kernel> Prepare(kernels::Plan plan);

 private:
  using Key = std::pair<std::string, bool>;  // The source, and whether it is exact.

  // Each distinct source is compiled and loaded once.
  CUfunction Load(const kernels::Launch& launch);

  cudaStream_t stream_;
  kernels::DeviceLimits limits_;
  Compiler compiler_;
  std::map<Key, std::shared_ptr<CUmod_st>> modules_;
  std::map<Key, std::future<std::string>> binaries_;  // Anticipated, and not yet loaded.
  std::vector<std::jthread> compilers_;
};

}  // namespace lionet::cuda
