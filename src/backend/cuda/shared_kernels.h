// Runs the device kernels that CUDA shares with OpenCL, which cover every op.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "backend/cuda/compiler.h"

namespace lionet::cuda {

class SharedKernels {
 public:
  SharedKernels(const cudaDeviceProp& device, cudaStream_t stream, const std::string& cache_folder);

  std::unique_ptr<Kernel> Prepare(const Signature& signature);

 private:
  // Each distinct source is compiled and loaded once.
  CUfunction Load(const kernels::Launch& launch);

  cudaStream_t stream_;
  kernels::DeviceLimits limits_;
  Compiler compiler_;
  std::map<std::pair<std::string, bool>, std::shared_ptr<CUmod_st>> modules_;
};

}  // namespace lionet::cuda
