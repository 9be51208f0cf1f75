#include "backend/cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/fail.h"

namespace lionet::cuda {
namespace {

void CheckNvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw RunFailed("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string NvrtcVersion() {
  int major = 0;
  int minor = 0;
  CheckNvrtc(nvrtcVersion(&major, &minor));
  return fmt::format("NVRTC {}.{}", major, minor);
}

// The newest architecture that NVRTC knows and the GPU runs.
int Architecture(int capability) {
  int count = 0;
  CheckNvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  CheckNvrtc(nvrtcGetSupportedArchs(known.data()));  // In ascending order.
  if (capability < known.front()) {
    throw BadInput(
        "this GPU has compute capability {:.1f}, and {} needs {:.1f}; build Lionet with an older "
        "CUDA, or use --device opencl",
        capability / 10.0, NvrtcVersion(), known.front() / 10.0);
  }
  return *std::prev(std::ranges::upper_bound(known, capability));
}

std::string Fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  CheckNvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  CheckNvrtc(get(program, bytes.data()));
  return bytes;
}

}  // namespace

Compiler::Compiler(int capability, const std::string& cache_folder)
    : native_(Architecture(capability) == capability),
      // Hopper's matrix instructions belong to a target of their own, which no later GPU runs.
      architecture_(fmt::format("--gpu-architecture={}_{}{}", native_ ? "sm" : "compute",
                                Architecture(capability), native_ && capability == 90 ? "a" : "")),
      cache_(cache_folder, NvrtcVersion() + " " + architecture_) {}

std::string Compiler::Compile(const kernels::Launch& launch) const {
  // Division and square roots are correctly rounded by default.
  const char* contraction = launch.exact ? "--fmad=false" : "--fmad=true";
  if (auto binary = cache_.Load(launch.source, contraction)) return *std::move(binary);

  nvrtcProgram program = nullptr;
  CheckNvrtc(nvrtcCreateProgram(&program, launch.source.c_str(), launch.entry.c_str(), 0, nullptr,
                                nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::array options = {architecture_.c_str(), contraction};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  if (result != NVRTC_SUCCESS) {
    throw RunFailed("NVRTC could not compile the kernel {}: {}\n{}", launch.entry,
                    nvrtcGetErrorString(result),
                    Fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  std::string binary = native_ ? Fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                               : Fetch(program, nvrtcGetPTXSize, nvrtcGetPTX);
  cache_.Store(launch.source, contraction, binary);
  return binary;
}

}  // namespace lionet::cuda
