#include "backend/cuda/downloader.h"

#include <algorithm>

namespace lionet::cuda {

class Downloader::PinnedReadout final : public Readout {
 public:
  explicit PinnedReadout(size_t size) : size_(size) {
    void* memory = nullptr;
    Check(cudaMallocHost(&memory, size), "allocate pinned memory");
    memory_.reset(static_cast<std::byte*>(memory));
  }

  void Start(Buffer from, cudaStream_t stream) {
    Check(cudaMemcpyAsync(memory_.get(), Address(from), size_, cudaMemcpyDeviceToHost, stream),
          "copy from the device");
    Check(cudaEventRecord(copied_.get(), stream), "mark a copy");
  }

  // A failed copy is ready too: bytes() reports it.
  bool ready() const override { return cudaEventQuery(copied_.get()) != cudaErrorNotReady; }

  std::span<const std::byte> bytes() override {
    Check(cudaEventSynchronize(copied_.get()), "copy from the device");
    return {memory_.get(), size_};
  }

 private:
  size_t size_;
  Owned<std::byte*, cudaFreeHost> memory_;
  Event copied_ = MakeEvent(cudaEventDisableTiming);
};

std::shared_ptr<Readout> Downloader::Start(Buffer from) {
  const auto [first, end] = pool_.equal_range(from.size);
  auto entry =
      std::find_if(first, end, [](const auto& old) { return old.second.use_count() == 1; });
  if (entry == end) entry = pool_.emplace(from.size, std::make_shared<PinnedReadout>(from.size));
  entry->second->Start(from, stream_.Fork());
  return entry->second;
}

}  // namespace lionet::cuda
