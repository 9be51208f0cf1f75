// Turns work on a stream into one CUDA graph.
#pragma once

#include <functional>

#include "backend/cuda/status.h"

namespace lionet::cuda {

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Runs none of the work.
inline Graph CaptureGraph(cudaStream_t stream, const std::function<void()>& enqueue) {
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  cudaGraph_t recorded = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
    cudaGetLastError();
    throw;
  }
  Check(cudaStreamEndCapture(stream, &recorded), "end a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(recorded);
  cudaGraphExec_t graph = nullptr;
  Check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "instantiate a graph");
  return Graph(graph);
}

}  // namespace lionet::cuda
