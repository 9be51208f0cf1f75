// Turns work on a stream into one CUDA graph, in which independent kernels run side by side.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <vector>

#include "backend/cuda/status.h"

namespace lionet::cuda {

// The memory that one piece of work touches.
struct Footprint {
  std::vector<Buffer> reads;
  std::vector<Buffer> writes;
};

// The least order that gives a sequence of work the results of running it in turn.
class Dependencies {
 public:
  // Appends a piece of work, and returns the earlier ones, by position, that it has to wait for:
  // those that write what it touches or touch what it writes, less those that another implies.
  std::vector<size_t> Add(const Footprint& footprint);

 private:
  std::vector<Footprint> footprints_;
  std::vector<std::vector<bool>> ancestors_;
};

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// While one lives, work on the stream is recorded and does not run.
class Recording {
 public:
  explicit Recording(cudaStream_t stream);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // Records `enqueue` so that it waits only for the earlier work that it depends on. A small net's
  // kernels do not fill a large GPU, and a layer's gradients do not depend on one another.
  // A recording takes either all of its work this way, or none, which makes a chain.
  void Branch(const Footprint& footprint, const std::function<void()>& enqueue);

  Graph Finish();

 private:
  cudaStream_t stream_;
  bool open_ = true;
  Dependencies dependencies_;
  std::vector<std::vector<cudaGraphNode_t>> last_nodes_;  // Of each piece of work.
};

}  // namespace lionet::cuda
