// Matrix products through cuBLASLt.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/family.h"

struct cublasLtContext;

namespace lionet::cuda {

class Cublas {
 public:
  Cublas(cudaStream_t stream, Precision precision);

  // In the order of cuBLASLt's heuristics. `signature` is that of a MatMul.
  std::vector<Candidate> Candidates(const Signature& signature) const;

  // "13.1.0": of the library that is loaded.
  static std::string Version();

 private:
  cudaStream_t stream_;
  Precision precision_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace lionet::cuda
