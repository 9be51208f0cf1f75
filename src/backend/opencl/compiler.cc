#include "backend/opencl/compiler.h"

#include <glog/logging.h>

#include <utility>

#include "base/fail.h"

namespace lionet::opencl {
namespace {

// Empty if the driver keeps none.
std::string BinaryOf(cl_program program) {
  std::string binary(Query<size_t>(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
  char* bytes = binary.data();
  Check(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(bytes), static_cast<void*>(&bytes),
                         nullptr),
        "a query");
  return binary;
}

}  // namespace

KernelObject CompiledKernel::Instantiate() const {
  return Create<KernelObject>("clCreateKernel", clCreateKernel, program.get(), entry.c_str());
}

Compiler::Compiler(cl_context context, const Device& device, const std::string& cache_folder)
    : context_(context),
      device_(device),
      keeps_binaries_(!cache_folder.empty()),
      cache_(cache_folder, device.identity) {}

const CompiledKernel& Compiler::Compile(const kernels::Launch& launch) {
  if (const auto found = by_source_.find(launch.source); found != by_source_.end()) {
    return found->second;
  }
  // A type that the device lacks must be a plain error: some compilers abort on it.
  const auto ban = [&](std::string_view type, const std::string& extension) {
    if (device_.extensions.contains(extension)) return std::string();
    return fmt::format("#define {} no_{}", type, extension);
  };
  const std::string source = fmt::format("{}\n{}\n{}", ban("half", "cl_khr_fp16"),
                                         ban("double", "cl_khr_fp64"), launch.source);
  std::string options = "-cl-std=CL1.2 -w";
  if (launch.exact) options += " " + device_.exact_options;
  CompiledKernel compiled = LoadOrBuild(source, options, launch.entry);
  return by_source_.emplace(launch.source, std::move(compiled)).first->second;
}

CompiledKernel Compiler::LoadOrBuild(const std::string& source, const std::string& options,
                                     const std::string& entry) const {
  if (const std::optional<std::string> binary = cache_.Load(source, options)) {
    const size_t size = binary->size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary->data());
    try {
      return Build(Create<ProgramObject>("clCreateProgramWithBinary", clCreateProgramWithBinary,
                                         context_, 1, &device_.id, &size, &bytes, nullptr),
                   options, entry);
    } catch (const Error& error) {
      LOG(INFO) << "The driver refused a cached kernel, which is compiled again: " << error.what();
    }
  }
  const char* text = source.c_str();
  CompiledKernel compiled =
      Build(Create<ProgramObject>("clCreateProgramWithSource", clCreateProgramWithSource, context_,
                                  1, &text, nullptr),
            options, entry);
  // Only now, as Mali's driver finishes compiling in clCreateKernel; and only if it is wanted, as
  // PoCL compiles once more to give it.
  if (keeps_binaries_) cache_.Store(source, options, BinaryOf(compiled.program.get()));
  return compiled;
}

CompiledKernel Compiler::Build(ProgramObject program, const std::string& options,
                               const std::string& entry) const {
  const cl_int status =
      clBuildProgram(program.get(), 1, &device_.id, options.c_str(), nullptr, nullptr);
  if (status != CL_SUCCESS) {
    throw RunFailed(
        "the OpenCL driver of {} cannot compile the kernel '{}': {}\n{}", device_.info.name, entry,
        DescribeStatus(status),
        QueryText(clGetProgramBuildInfo, program.get(), device_.id, CL_PROGRAM_BUILD_LOG));
  }
  CompiledKernel compiled = {std::move(program), nullptr, entry};
  compiled.kernel = compiled.Instantiate();
  return compiled;
}

}  // namespace lionet::opencl
