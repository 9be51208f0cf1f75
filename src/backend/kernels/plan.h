// Turns an op into launches of the device kernels that CUDA and OpenCL share.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace lionet::kernels {

// All that the choice of kernels and tiles depends on, besides the signature.
struct DeviceLimits {
  int group_size = 256;           // The most threads in a work group (a CUDA block); 1 will do.
  uint64_t local_memory = 32768;  // Bytes of local (shared) memory that one group may declare.
  int compute_units = 1;          // Multiprocessors, on CUDA.
  bool is_gpu = true;
  int capability = 0;  // On CUDA: 90 for compute capability 9.0.
  bool tf32 = false;   // Whether products may round float32 operands to that.
};

// One pointer that a kernel takes. CUDA passes the address. OpenCL passes two arguments: the cl_mem
// and, as a cl_ulong, the offset in bytes.
struct Operand {
  enum class Role { kInput, kOutput, kScratch };

  Role role = Role::kInput;
  int index = 0;        // Among the inputs or outputs.
  uint64_t offset = 0;  // Bytes from the start of that buffer.

  Buffer In(const Arguments& arguments) const {
    const Buffer& whole = role == Role::kInput    ? arguments.inputs[index]
                          : role == Role::kOutput ? arguments.outputs[index]
                                                  : arguments.scratch;
    return whole.View(offset, whole.size - offset);
  }
};

// A row-major matrix of 16-bit numbers that CUDA's copy engine reads in boxes, `box_rows` high and
// 128 bytes wide. The kernel takes its tensor map.
struct Boxed {
  Operand operand;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t box_rows = 1;
};

// One kernel on a one-dimensional grid. Its parameters are its operands, and then `boxed`.
struct Launch {
  // Complete, with the shapes as constants; NVRTC and an OpenCL C 1.2 compiler take it as it is.
  std::string source;
  std::string entry;   // Not mangled.
  int64_t groups = 1;  // Below 2^31.
  int group_size = 1;
  std::vector<Operand> operands;
  // Multiplications and additions must not be contracted (NVRTC: --fmad=false), and division and
  // square roots should be correctly rounded.
  bool exact = false;
  // These two are for CUDA alone. The bytes are those of shared memory that the source does not
  // declare, which may pass DeviceLimits::local_memory.
  std::vector<Boxed> boxed = {};
  uint64_t dynamic_bytes = 0;
};

struct Plan {
  std::vector<Launch> launches;  // In order.
  uint64_t scratch_bytes = 0;
  std::string implementation;  // For profiles, such as "gemm 128x64 split 4".
};

inline const std::set kStoredTypes = {DType::kFloat32, DType::kInt32, DType::kBfloat16,
                                      DType::kFloat16};

// Covers every op, with its tensors in any of those types that its traits allow. The plan is a
// function of its arguments alone, and its results repeat bit for bit. If a compiled kernel cannot
// take its group size, plan again with a lower limit.
Plan MakePlan(const Signature& signature, const DeviceLimits& limits);

// The plans that run both of a chain's ops in one pass over memory; most chains have none. Where
// the first op is a product there may be several, and a library's product may beat them all.
std::vector<Plan> MakePlans(const Chain& chain, const DeviceLimits& limits);

}  // namespace lionet::kernels
