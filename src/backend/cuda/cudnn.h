// Convolutions, attention and their gradients through cuDNN's graph API.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/family.h"

struct cudnnContext;

namespace lionet::cuda {

class Cudnn {
 public:
  Cudnn(cudaStream_t stream, BackendOptions options);

  // The engines that meet the options' precision and determinism, in the order of cuDNN's
  // heuristics. `signature` is that of a Conv, ConvGradInput or ConvGradWeight.
  std::vector<Candidate> Candidates(const Signature& signature) const;

  // Fused kernels for an Attention or AttentionGrad in 16 bits; building one compiles it. Their
  // inputs are the op's up to v, and then the five of kernels::AttentionSetup, in its order.
  std::vector<Candidate> AttentionCandidates(const Signature& signature) const;

  // "9.19.0": of the library that is loaded.
  static std::string Version();

 private:
  BackendOptions options_;
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace lionet::cuda
