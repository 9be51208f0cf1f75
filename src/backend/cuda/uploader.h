// Copies to the device without waiting for it, through a ring of pinned memory.
#pragma once

#include <cstddef>
#include <deque>
#include <span>

#include "backend/cuda/status.h"

namespace lionet::cuda {

// Uploads fill one chunk after another, so a small one costs two copies and no event. The host
// waits only when it is 16 MiB, and two of its largest uploads, ahead of the device.
class Uploader {
 public:
  explicit Uploader(cudaStream_t stream) : stream_(stream) {}

  void Upload(std::span<const std::byte> from, Buffer to);

 private:
  static constexpr size_t kChunkBytes = size_t{1} << 20;

  struct Chunk {
    Owned<std::byte*, cudaFreeHost> memory;
    Event copied;  // Recorded when the chunk is full.
  };

  void NextChunk();

  cudaStream_t stream_;
  std::deque<Chunk> chunks_;   // Oldest first; the last is being filled.
  size_t used_ = kChunkBytes;  // Of the last chunk.
  size_t max_chunks_ = 16;
};

}  // namespace lionet::cuda
