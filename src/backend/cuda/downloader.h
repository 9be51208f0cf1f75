// Copies from the device into pinned memory, on a stream of its own, beside later kernels.
#pragma once

#include <map>
#include <memory>

#include "backend/cuda/side_stream.h"

namespace lionet::cuda {

class Downloader {
 public:
  explicit Downloader(cudaStream_t main) : stream_(main) {}

  std::shared_ptr<Readout> Start(Buffer from);

 private:
  class PinnedReadout;

  SideStream stream_;
  // By size. One that nobody else holds is free again, so releasing it takes no CUDA call.
  std::multimap<uint64_t, std::shared_ptr<PinnedReadout>> pool_;
};

}  // namespace lionet::cuda
