#include "backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

namespace lionet::cuda {

void Uploader::Upload(std::span<const std::byte> from, Buffer to) {
  max_chunks_ = std::max(max_chunks_, 2 * CeilDiv(from.size(), kChunkBytes) + 1);
  for (size_t done = 0; done < from.size();) {
    if (used_ == kChunkBytes) NextChunk();
    const size_t bytes = std::min(from.size() - done, kChunkBytes - used_);
    std::byte* staged = chunks_.back().memory.get() + used_;
    std::memcpy(staged, from.data() + done, bytes);
    Check(cudaMemcpyAsync(Address(to.View(done, bytes)), staged, bytes, cudaMemcpyHostToDevice,
                          stream_),
          "copy to the device");
    used_ = RoundUp(used_ + bytes, kAlignment);
    done += bytes;
  }
}

void Uploader::NextChunk() {
  if (!chunks_.empty()) Check(cudaEventRecord(chunks_.back().copied.get(), stream_), "mark a copy");
  if (chunks_.empty() || (chunks_.size() < max_chunks_ &&
                          cudaEventQuery(chunks_.front().copied.get()) == cudaErrorNotReady)) {
    Chunk chunk = {nullptr, MakeEvent(cudaEventDisableTiming)};
    void* memory = nullptr;
    Check(cudaMallocHost(&memory, kChunkBytes), "pin host memory");
    chunk.memory.reset(static_cast<std::byte*>(memory));
    chunks_.push_back(std::move(chunk));
  } else {
    Check(cudaEventSynchronize(chunks_.front().copied.get()), "finish a copy");
    chunks_.push_back(std::move(chunks_.front()));
    chunks_.pop_front();
  }
  used_ = 0;
}

}  // namespace lionet::cuda
