#include "runtime/device.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace lionet {
namespace {

class IdleKernel final : public Kernel {
 public:
  void Enqueue(const Arguments& /*arguments*/) override {}
  std::string implementation() const override { return "none"; }
};

class DryRunBackend final : public Backend {
 public:
  DryRunBackend(DeviceInfo info, Precision precision)
      : info_(std::move(info)), precision_(precision) {}

  const DeviceInfo& info() const override { return info_; }
  std::set<DType> dtypes() const override {
    return {DType::kFloat32, DType::kInt32, DType::kBfloat16, DType::kFloat16};
  }
  Precision precision() const override { return precision_; }
  std::unique_ptr<Kernel> Prepare(const Signature& /*signature*/) override {
    return std::make_unique<IdleKernel>();
  }
  Allocation Allocate(uint64_t bytes) override { return {nullptr, bytes, true}; }
  void Upload(std::span<const std::byte> /*from*/, Buffer /*to*/) override {}
  void Download(Buffer /*from*/, std::span<std::byte> /*to*/) override {}
  void Copy(Buffer /*from*/, Buffer /*to*/) override {}
  void Finish() override {}

 private:
  DeviceInfo info_;
  Precision precision_;
};

}  // namespace

Device DryRunDevice(const DeviceInfo& real, Precision precision) {
  return Device(std::make_unique<DryRunBackend>(real, precision));
}

DeviceInfo AnyDevice(bool is_gpu, uint64_t largest_allocation) {
  DeviceInfo info;
  info.kind = is_gpu ? "cuda" : "cpu";
  info.is_gpu = is_gpu;
  info.largest_allocation = largest_allocation;
  return info;
}

Buffer Device::Allocate(uint64_t bytes, const char* what) {
  const uint64_t largest = backend_->info().largest_allocation;
  if (bytes <= largest) return Allocate(bytes);
  throw BadInput("{} need one block of {}, but the device's largest allocation is {}", what,
                 FormatBytes(bytes), FormatBytes(largest));
}

Buffer Device::Allocate(uint64_t bytes) {
  return bytes == 0 ? Buffer() : Keep(backend_->Allocate(bytes));
}

Buffer Device::Keep(const Allocation& allocation) {
  allocations_.push_back(allocation);
  allocated_bytes_ += allocation.size;
  if (!allocation.zeroed) Zero(allocation.buffer());
  return allocation.buffer();
}

std::vector<Buffer> Device::AllocateShared(std::span<const uint64_t> sizes) {
  std::vector<Buffer> buffers;
  while (buffers.size() < sizes.size()) {
    const size_t first = buffers.size();
    uint64_t bytes = 0;
    for (const uint64_t size : sizes.subspan(first)) {
      const uint64_t start = RoundUp(bytes, kAlignment);
      if (bytes > 0 && start + size > backend_->info().largest_allocation) break;
      buffers.push_back({nullptr, start, size});
      bytes = start + size;
    }
    std::optional<SharedAllocation> shared;
    if (shares_ && bytes > 0) shared = backend_->AllocateShared(bytes);
    void* handle = (shared ? Keep(shared->allocation) : Allocate(bytes)).handle;
    if (shared) shared_.push_back(std::move(*shared));
    for (Buffer& buffer : std::span(buffers).subspan(first)) buffer.handle = handle;
  }
  return buffers;
}

void Device::Anticipate(std::span<const Signature> signatures) {
  const Stopwatch watch;
  backend_->Anticipate(signatures);
  compile_seconds_ += watch.seconds();
}

std::unique_ptr<Kernel> Device::Prepare(const Signature& signature) {
  const std::set<DType> stored = backend_->dtypes();
  // Every back end reads a frozen parameter as it lies, in these two ops.
  const bool reads_packed = std::holds_alternative<op::Widen>(signature.op) ||
                            std::holds_alternative<op::Gather>(signature.op);
  for (const auto* types : {&signature.inputs, &signature.outputs}) {
    if (reads_packed && types == &signature.inputs) continue;
    for (const TensorType& type : *types) {
      if (stored.contains(type.dtype)) continue;
      throw BadInput("the {} back end stores no {}", backend_->info().kind,
                     InfoOf(type.dtype).name);
    }
  }
  const Stopwatch watch;
  std::unique_ptr<Kernel> kernel = backend_->Prepare(signature);
  compile_seconds_ += watch.seconds();
  return kernel;
}

std::vector<std::unique_ptr<Kernel>> Device::Fuse(const std::vector<Chain>& chains) {
  const Stopwatch watch;
  std::vector<std::unique_ptr<Kernel>> kernels = backend_->Fuse(chains);
  compile_seconds_ += watch.seconds();
  return kernels;
}

// Uploads a little, and doubles it on the device.
void Device::Zero(Buffer buffer) const {
  if (buffer.size == 0) return;
  const std::vector<std::byte> zeros(std::min<uint64_t>(buffer.size, 64 << 10));
  backend_->Upload(zeros, buffer.View(0, zeros.size()));
  for (uint64_t done = zeros.size(); done < buffer.size; done *= 2) {
    const uint64_t bytes = std::min(done, buffer.size - done);
    backend_->Copy(buffer.View(0, bytes), buffer.View(done, bytes));
  }
}

std::vector<float> Device::Read(Buffer buffer) const {
  std::vector<float> numbers(buffer.size / sizeof(float));
  if (buffer.size > 0) backend_->Download(buffer, std::as_writable_bytes(std::span(numbers)));
  return numbers;
}

}  // namespace lionet
