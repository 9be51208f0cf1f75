#include "backend/opencl/uploader.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"

namespace lionet::opencl {
namespace {

constexpr uint64_t kSmallestRing = uint64_t{4} << 20;
constexpr uint64_t kLargestRing = uint64_t{512} << 20;
// Bounds the events that the driver must keep.
constexpr size_t kMostTransfers = 4096;

}  // namespace

// Some drivers count the ring as device memory, so it stays a small part of that.
Uploader::Uploader(cl_context context, cl_command_queue queue, const Device& device)
    : context_(context),
      queue_(queue),
      largest_capacity_(static_cast<size_t>(std::bit_floor(
          std::clamp(std::min(device.info.largest_allocation, device.info.memory_bytes / 32),
                     4 * kAlignment, kLargestRing)))) {
  Resize(std::min<size_t>(kSmallestRing, largest_capacity_));
}

Uploader::~Uploader() { Unmap(); }

void Uploader::Upload(std::span<const std::byte> from, cl_mem to, size_t offset) {
  // Room for the next batch beside the one that is waiting.
  const size_t wanted = 2 * std::bit_ceil(std::min(from.size(), largest_capacity_ / 2));
  if (wanted > ring_.size()) Resize(wanted);
  while (!from.empty()) {
    const size_t bytes = std::min(from.size(), ring_.size() / 4);
    const size_t start = Reserve(bytes);
    std::memcpy(&ring_[start], from.data(), bytes);
    cl_event done = nullptr;
    Check(
        clEnqueueWriteBuffer(queue_, to, CL_FALSE, offset, bytes, &ring_[start], 0, nullptr, &done),
        "clEnqueueWriteBuffer");
    transfers_.push_back({start, Event(done)});
    from = from.subspan(bytes);
    offset += bytes;
  }
}

void Uploader::Resize(size_t capacity) {
  Unmap();
  memory_ = Create<Memory>("clCreateBuffer", clCreateBuffer, context_,
                           CL_MEM_READ_ONLY | CL_MEM_ALLOC_HOST_PTR, capacity, nullptr);
  cl_int status = CL_SUCCESS;
  void* mapped = clEnqueueMapBuffer(queue_, memory_.get(), CL_TRUE, CL_MAP_WRITE, 0, capacity, 0,
                                    nullptr, nullptr, &status);
  Check(status, "clEnqueueMapBuffer");
  ring_ = {static_cast<std::byte*>(mapped), capacity};
}

// A failure here is the device's, and the next call that is checked reports it.
void Uploader::Unmap() {
  if (ring_.empty()) return;
  clFinish(queue_);
  clEnqueueUnmapMemObject(queue_, memory_.get(), ring_.data(), 0, nullptr, nullptr);
  clFinish(queue_);
  transfers_.clear();
  ring_ = {};
  next_ = 0;
}

size_t Uploader::Reserve(size_t bytes) {
  // Going round the ring, the oldest transfer is the first that lies ahead.
  const auto retire_until = [&](size_t end) {
    while (!transfers_.empty() &&
           ((transfers_.front().start >= next_ && transfers_.front().start < end) ||
            transfers_.size() >= kMostTransfers)) {
      cl_event done = transfers_.front().done.get();
      Check(clWaitForEvents(1, &done), "clWaitForEvents");
      transfers_.pop_front();
    }
  };
  if (next_ + bytes > ring_.size()) {
    retire_until(ring_.size());
    next_ = 0;
  }
  const size_t start = next_;
  const size_t end = start + RoundUp<size_t>(bytes, kAlignment);
  retire_until(end);
  next_ = end;
  return start;
}

}  // namespace lionet::opencl
