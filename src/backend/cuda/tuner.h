// Chooses among the kernels that can run a matrix product or a convolution.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/family.h"
#include "backend/cuda/shared_kernels.h"
#include "backend/cuda/trial.h"
#include "backend/kernels/binary_cache.h"

namespace lionet::cuda {

class Tuner {
 public:
  static constexpr int kTriedPerFamily = 16;
  // The libraries' heuristics are made for tensor cores, and loading each candidate slows a start.
  static constexpr int kTriedOnTensorCores = 6;

  // Whether Choose passes over the shared kernel if a library has one.
  static bool LibraryWillDo(const Signature& signature);

  // `setting` names all that a choice depends on besides the signature and the options.
  Tuner(cudaStream_t stream, TrialMemory& memory, const BackendOptions& options,
        const std::string& setting);

  // The fastest of each family's leading candidates, which is remembered, on disk too; or under
  // `deterministic` the first that runs. It has run once, on temporary memory, so its library has
  // nothing left to load while a graph is captured.
  //
  // The last family is the shared kernel, which refuses nothing. A convolution has to agree with
  // it on random inputs, since cuDNN has engines that are wrong, or less precise than they declare.
  // Equal layers get the same kernel.
  std::shared_ptr<Kernel> Choose(const Signature& signature, const std::vector<Family>& families);

  // Times the plans of a chain beside its ops `in_turn`, with which they have to agree. It leaves
  // the fastest plan, or none if the ops are faster, and remembers which.
  void Race(const Chain& chain, std::vector<kernels::Plan>& plans, Kernel& in_turn,
            SharedKernels& shared);
  // The same, if it is remembered.
  bool Recall(const Chain& chain, std::vector<kernels::Plan>& plans);

 private:
  std::unique_ptr<Kernel> Search(const Signature& signature, const std::string& key,
                                 const std::vector<Family>& families) const;

  cudaStream_t stream_;
  TrialMemory& memory_;
  bool deterministic_;
  Precision precision_;
  kernels::BinaryCache cache_;                             // "<family> <candidate>", by signature.
  std::map<std::string, std::shared_ptr<Kernel>> chosen_;  // By signature.
  std::map<std::string, std::string> winners_;  // Of races: a plan's name, or anything else.
};

}  // namespace lionet::cuda
