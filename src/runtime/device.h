// An open back end, with a count of the memory and the compile time spent on it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"

namespace lionet {

class Device {
 public:
  explicit Device(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Backend& backend() const { return *backend_; }

  // Zeroed memory that lasts as long as the device. A job allocates before its first step, and
  // never frees. No bytes give an empty buffer.
  Buffer Allocate(uint64_t bytes);
  // The same, but an error names `what` if it is larger than the device's largest allocation.
  Buffer Allocate(uint64_t bytes, const char* what);
  // Buffers that other processes are to read, in as few allocations as can hold them. Those can be
  // mapped if ShareMemory has been called, and the back end is able.
  std::vector<Buffer> AllocateShared(std::span<const uint64_t> sizes);
  void ShareMemory() { shares_ = true; }
  const std::vector<SharedAllocation>& shared_allocations() const { return shared_; }

  void Anticipate(std::span<const Signature> signatures);
  std::unique_ptr<Kernel> Prepare(const Signature& signature);
  std::vector<std::unique_ptr<Kernel>> Fuse(const std::vector<Chain>& chains);

  void Zero(Buffer buffer) const;
  std::vector<float> Read(Buffer buffer) const;
  void Write(std::span<const float> numbers, Buffer to) const {
    backend_->Upload(std::as_bytes(numbers), to);
  }

  uint64_t allocated_bytes() const { return allocated_bytes_; }
  double compile_seconds() const { return compile_seconds_; }

 private:
  Buffer Keep(const Allocation& allocation);

  std::shared_ptr<Backend> backend_;
  std::vector<Allocation> allocations_;
  std::vector<SharedAllocation> shared_;
  bool shares_ = false;
  uint64_t allocated_bytes_ = 0;
  double compile_seconds_ = 0;
};

// A device that has no memory and runs nothing. What is built on it is planned as on `real`, so its
// allocated_bytes() tell what that would take, apart from the kernels' scratch.
Device DryRunDevice(const DeviceInfo& real, Precision precision);
// All that a dry run needs to know of a CPU or of a GPU.
DeviceInfo AnyDevice(bool is_gpu, uint64_t largest_allocation);

// Elements [first, first + count) of a buffer of floats.
inline Buffer Floats(Buffer buffer, int64_t first, int64_t count) {
  return buffer.View(first * sizeof(float), count * sizeof(float));
}

}  // namespace lionet
