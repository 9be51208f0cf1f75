// A back end with another's memory and queue, and kernels of a test's choosing.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "runtime/backend.h"

namespace lionet {

class ProxyBackend : public Backend {
 public:
  using Preparer = std::function<std::unique_ptr<Kernel>(const Signature&)>;

  ProxyBackend(Backend& real, Preparer prepare)
      : real_(real), info_(real.info()), prepare_(std::move(prepare)) {}

  void set_memory_bytes(uint64_t bytes) { info_.memory_bytes = bytes; }

  const DeviceInfo& info() const override { return info_; }
  std::set<DType> dtypes() const override { return real_.dtypes(); }
  std::unique_ptr<Kernel> Prepare(const Signature& signature) override {
    return prepare_(signature);
  }
  Allocation Allocate(uint64_t bytes) override { return real_.Allocate(bytes); }
  void Upload(std::span<const std::byte> from, Buffer to) override { real_.Upload(from, to); }
  void Download(Buffer from, std::span<std::byte> to) override { real_.Download(from, to); }
  void Copy(Buffer from, Buffer to) override { real_.Copy(from, to); }
  void Finish() override { real_.Finish(); }

 private:
  Backend& real_;
  DeviceInfo info_;
  Preparer prepare_;
};

// A real kernel that is run by a test's function, which may spoil its work.
class FaultyKernel : public Kernel {
 public:
  using Fault = std::function<void(Kernel& real, const Arguments&)>;

  FaultyKernel(std::unique_ptr<Kernel> real, Fault fault)
      : real_(std::move(real)), fault_(std::move(fault)) {}

  void Enqueue(const Arguments& arguments) override { fault_(*real_, arguments); }
  uint64_t scratch_bytes() const override { return real_->scratch_bytes(); }
  std::string implementation() const override { return "a faulty kernel"; }

 private:
  std::unique_ptr<Kernel> real_;
  Fault fault_;
};

}  // namespace lionet
