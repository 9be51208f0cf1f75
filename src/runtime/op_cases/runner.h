// Runs one op case on a back end, and watches what its kernel does to memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/op_cases/cases.h"

namespace lionet {

class CaseRunner {
 public:
  enum class Launch { kDirect, kCaptured };

  // Prepares the kernel and allocates its buffers. `backend` outlives the runner.
  CaseRunner(Backend& backend, const OpCase& op_case)
      : CaseRunner(backend, op_case, op_case.MakeSignature()) {}
  // With the types of `signature`, to which the case's inputs are rounded.
  CaseRunner(Backend& backend, const OpCase& op_case, Signature signature);

  // Returns the outputs. Each run starts from the case's inputs, with NaNs in the outputs, in the
  // scratch and in guard bytes round every buffer. Throws if the kernel changes an input or a
  // guard, or leaves part of an output unwritten.
  std::vector<HostTensor> Run(Launch launch = Launch::kDirect);

  std::string implementation() const { return kernel_->implementation(); }

 private:
  // An allocation that holds a guard, a buffer and another guard.
  struct Region {
    std::string name;
    Allocation memory;
    Buffer view;
    uint64_t element_bytes = 0;
    std::vector<uint16_t> initial;  // The whole allocation.
    bool writable = false;
  };

  void AddRegion(const std::string& name, uint64_t offset, const TensorType& type, bool writable);
  // Returns the region's buffer, 16 bits at a time.
  std::vector<uint16_t> ReadAndCheck(const Region& region);

  Backend& backend_;
  std::string title_;
  Signature signature_;
  std::unique_ptr<Kernel> kernel_;
  std::vector<Region> regions_;
  std::vector<size_t> output_regions_;
  Arguments arguments_;
};

}  // namespace lionet
