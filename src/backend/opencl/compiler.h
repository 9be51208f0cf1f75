// Builds the programs of one device, each at most once, and keeps their binaries on disk.
#pragma once

#include <string>
#include <unordered_map>

#include "backend/kernels/binary_cache.h"
#include "backend/kernels/plan.h"
#include "backend/opencl/device.h"

namespace lionet::opencl {

struct CompiledKernel {
  ProgramObject program;
  KernelObject kernel;
  std::string entry;

  // Another kernel object, to hold other arguments.
  KernelObject Instantiate() const;
};

class Compiler {
 public:
  // The context and the device outlive the compiler.
  Compiler(cl_context context, const Device& device, const std::string& cache_folder);

  // The result lives as long as the compiler.
  const CompiledKernel& Compile(const kernels::Launch& launch);

 private:
  CompiledKernel Build(ProgramObject program, const std::string& options,
                       const std::string& entry) const;
  CompiledKernel LoadOrBuild(const std::string& source, const std::string& options,
                             const std::string& entry) const;

  cl_context context_;
  const Device& device_;
  bool keeps_binaries_;
  kernels::BinaryCache cache_;
  std::unordered_map<std::string, CompiledKernel> by_source_;
};

}  // namespace lionet::opencl
