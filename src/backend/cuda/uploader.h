// Copies to the device without waiting for it, through a ring of pinned memory.
#pragma once

#include <cstddef>
#include <deque>
#include <span>

#include "backend/cuda/side_stream.h"

namespace lionet::cuda {

// Uploads fill one chunk after another. A batch crosses the bus on a stream of its own, beside the
// steps before it, into the chunk's mirror on the device; only a quick copy from there is in line
// with the kernels. The host waits only when it is 16 MiB, and two of its largest uploads, ahead of
// the device.
class Uploader {
 public:
  explicit Uploader(cudaStream_t stream) : stream_(stream), bus_(stream) {}

  void Upload(std::span<const std::byte> from, Buffer to);

 private:
  static constexpr size_t kChunkBytes = size_t{4} << 20;
  // Fewer bytes than this arrive before a second copy has been started.
  static constexpr size_t kLeastAhead = size_t{16} << 10;

  struct Chunk {
    Owned<std::byte*, cudaFreeHost> memory;
    Allocation mirror;  // Empty on a device that has no room.
    Event copied;       // Recorded when the chunk is full.
  };

  void NextChunk();

  cudaStream_t stream_;
  SideStream bus_;
  std::deque<Chunk> chunks_;   // Oldest first; the last is being filled.
  size_t used_ = kChunkBytes;  // Of the last chunk.
  size_t max_chunks_ = 4;
};

}  // namespace lionet::cuda
