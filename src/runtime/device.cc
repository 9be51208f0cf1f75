#include "runtime/device.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/stopwatch.h"

namespace lionet {

Buffer Device::Allocate(uint64_t bytes) {
  if (bytes == 0) return {};
  const Allocation& allocation = allocations_.emplace_back(backend_->Allocate(bytes));
  allocated_bytes_ += bytes;
  if (!allocation.zeroed) Zero(allocation.buffer());
  return allocation.buffer();
}

void Device::Anticipate(std::span<const Signature> signatures) {
  const Stopwatch watch;
  backend_->Anticipate(signatures);
  compile_seconds_ += watch.seconds();
}

std::unique_ptr<Kernel> Device::Prepare(const Signature& signature) {
  const std::set<DType> stored = backend_->dtypes();
  for (const auto* types : {&signature.inputs, &signature.outputs}) {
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
