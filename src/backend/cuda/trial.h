// Runs and times the candidates for one signature, on temporary memory with random inputs.
#pragma once

#include <vector>

#include "backend/cuda/capture.h"

namespace lionet::cuda {

// Allocating takes longer than most trials do, so their memory is kept from one to the next.
struct TrialMemory {
  Allocation tensors;
  Allocation scratch;
};

class Trial {
 public:
  Trial(cudaStream_t stream, TrialMemory& memory, const Signature& signature);

  // Whether the device had room for the inputs and outputs. Nothing runs if not.
  bool fits() const { return fits_; }

  // False if there is no room for the kernel's scratch, or its library refuses only now.
  bool Run(Kernel& kernel);

  // The start and the end of one of the last run's outputs, with NaN for what it did not write.
  std::vector<float> Sample(size_t index);

  // Of the kernel that has just run. It is timed in a graph, as a step runs it, because the host
  // takes longer to launch a small kernel than the device does to run it. One that is far
  // slower than its `rival` is timed only once.
  float Milliseconds(Kernel& kernel, float rival);

 private:
  void Randomize(const Buffer& buffer, const TensorType& type, uint64_t seed);
  float Time(const Graph& graph);

  cudaStream_t stream_;
  TrialMemory& memory_;
  std::vector<TensorType> output_types_;
  bool fits_ = true;
  Arguments arguments_;
  Event start_ = MakeEvent(cudaEventDefault);
  Event stop_ = MakeEvent(cudaEventDefault);
};

}  // namespace lionet::cuda
