// Compiles the shared kernels with NVRTC, which needs neither a GPU nor a driver.
#pragma once

#include <string>

#include "backend/kernels/binary_cache.h"
#include "backend/kernels/plan.h"

namespace lionet::cuda {

class Compiler {
 public:
  // `capability` is 90 for compute capability 9.0. Throws if NVRTC has dropped GPUs that old.
  Compiler(int capability, const std::string& cache_folder);

  // Machine code; for a GPU that is newer than NVRTC, PTX, which the driver translates.
  std::string Compile(const kernels::Launch& launch) const;

 private:
  bool native_ = false;
  std::string architecture_;
  kernels::BinaryCache cache_;
};

}  // namespace lionet::cuda
