#include "backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/cores.h"

namespace lionet::cuda {
namespace {

// One core copies a batch of CIFAR's size in about the time of a small net's whole step.
void Stage(std::span<const std::byte> from, std::byte* to) {
  constexpr size_t kBytesAThread = size_t{256} << 10;
  const size_t parts = std::clamp<size_t>(from.size() / kBytesAThread, 1, FeedingThreads());
#pragma omp parallel for num_threads(parts)
  for (size_t part = 0; part < parts; ++part) {
    const size_t begin = from.size() * part / parts;
    std::memcpy(to + begin, from.data() + begin, from.size() * (part + 1) / parts - begin);
  }
}

}  // namespace

void Uploader::Upload(std::span<const std::byte> from, Buffer to) {
  max_chunks_ = std::max(max_chunks_, 2 * CeilDiv(from.size(), kChunkBytes) + 1);
  for (size_t done = 0; done < from.size();) {
    if (used_ == kChunkBytes) NextChunk();
    const size_t bytes = std::min(from.size() - done, kChunkBytes - used_);
    const Chunk& chunk = chunks_.back();
    std::byte* staged = chunk.memory.get() + used_;
    Stage(from.subspan(done, bytes), staged);
    const auto copy = [&](Buffer target, const void* source, cudaMemcpyKind kind, cudaStream_t on) {
      Check(cudaMemcpyAsync(Address(target), source, bytes, kind, on), "copy to the device");
    };
    if (bytes < kLeastAhead || chunk.mirror.size == 0) {
      copy(to.View(done, bytes), staged, cudaMemcpyHostToDevice, stream_);
    } else {
      const Buffer mirrored = chunk.mirror.buffer().View(used_, bytes);
      copy(mirrored, staged, cudaMemcpyHostToDevice, bus_.get());
      bus_.Join();
      copy(to.View(done, bytes), Address(mirrored), cudaMemcpyDeviceToDevice, stream_);
    }
    used_ = RoundUp(used_ + bytes, kAlignment);
    done += bytes;
  }
}

void Uploader::NextChunk() {
  if (!chunks_.empty()) Check(cudaEventRecord(chunks_.back().copied.get(), stream_), "mark a copy");
  if (chunks_.empty() || (chunks_.size() < max_chunks_ &&
                          cudaEventQuery(chunks_.front().copied.get()) == cudaErrorNotReady)) {
    Chunk chunk = {nullptr, TryAllocate(kChunkBytes), MakeEvent(cudaEventDisableTiming)};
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
