// Lets the kernels of a graph run side by side where they touch different memory.
#pragma once

#include <cuda_runtime_api.h>

#include <bitset>
#include <functional>
#include <vector>

#include "runtime/backend.h"

namespace lionet::cuda {

// It lasts for one capture of a stream, and tells that what each piece of work must wait for.
class Overlap {
 public:
  explicit Overlap(cudaStream_t stream) : stream_(stream) {}

  // Captures the work after all earlier work that writes what it touches, or reads what it writes.
  void Add(const Arguments& touched, const std::function<void()>& enqueue);
  // Whatever comes next waits for all work so far.
  void Join();

 private:
  // So many pieces are compared with each other, and then joined.
  static constexpr size_t kMostPieces = 256;

  struct Piece {
    std::vector<Buffer> read;
    std::vector<Buffer> written;
    std::bitset<kMostPieces> follows;    // All those that end before it begins.
    std::vector<cudaGraphNode_t> nodes;  // Its last ones.
  };

  void WaitFor(std::vector<cudaGraphNode_t> nodes) const;

  cudaStream_t stream_;
  std::vector<Piece> pieces_;
  std::vector<cudaGraphNode_t> joined_;  // The last nodes before those.
};

}  // namespace lionet::cuda
