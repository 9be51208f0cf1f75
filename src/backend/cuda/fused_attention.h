// Attention in 16 bits by cuDNN's fused kernels.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/family.h"
#include "backend/cuda/shared_kernels.h"
#include "backend/cuda/trial.h"

namespace lionet::cuda {

class FusedAttention {
 public:
  // As Cudnn::AttentionCandidates.
  using Library = std::function<std::vector<Candidate>(const Signature&)>;

  FusedAttention(cudaStream_t stream, TrialMemory& memory, SharedKernels& shared, Library library)
      : stream_(stream), memory_(memory), shared_(shared), library_(std::move(library)) {}

  // Whether the op is an Attention or an AttentionGrad whose settings cuDNN can express.
  static bool Suits(const Signature& signature);

  // For an op that suits; null if the library has no kernel that runs. It draws its
  // dropout in its own way, so with dropout either both directions get a kernel or neither does.
  std::unique_ptr<Kernel> Prepare(const Signature& signature);

 private:
  // The library's kernel, which is slow to build and which equal layers share.
  std::shared_ptr<Kernel> Core(const Signature& signature);
  std::unique_ptr<Kernel> WithSetup(const Signature& signature, std::shared_ptr<Kernel> core);

  cudaStream_t stream_;
  TrialMemory& memory_;
  SharedKernels& shared_;
  Library library_;
  std::map<std::string, std::shared_ptr<Kernel>> cores_;  // Null for one that was refused.
};

}  // namespace lionet::cuda
