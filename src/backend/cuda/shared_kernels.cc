#include "backend/cuda/shared_kernels.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "backend/cuda/driver_api.h"
#include "base/cores.h"

namespace lionet::cuda {
namespace {

// Before CUDA 12.8 only the driver loads code that was compiled at run time.
struct Driver {
  static const Driver& Get() {
    static const Driver kDriver;
    return kDriver;
  }

  static void Check(CUresult result, std::string_view action, std::string_view kernel) {
    if (result != CUDA_SUCCESS)
      cuda::Check(result, fmt::format("{} the kernel {}", action, kernel));
  }

  decltype(&cuModuleLoadData) load = FindInDriver<decltype(cuModuleLoadData)>("cuModuleLoadData");
  decltype(&cuModuleUnload) unload = FindInDriver<decltype(cuModuleUnload)>("cuModuleUnload");
  decltype(&cuModuleGetFunction) function =
      FindInDriver<decltype(cuModuleGetFunction)>("cuModuleGetFunction");
  decltype(&cuFuncGetAttribute) attribute =
      FindInDriver<decltype(cuFuncGetAttribute)>("cuFuncGetAttribute");
  decltype(&cuLaunchKernel) launch = FindInDriver<decltype(cuLaunchKernel)>("cuLaunchKernel");
};

// A kernel that needs many registers cannot have the device's largest group.
bool TakesItsGroup(CUfunction function, const kernels::Launch& launch) {
  const Driver& driver = Driver::Get();
  int limit = 0;
  Driver::Check(driver.attribute(&limit, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function),
                "inspect", launch.entry);
  return launch.group_size <= limit;
}

class PlannedKernel : public Kernel {
 public:
  PlannedKernel(cudaStream_t stream, kernels::Plan plan, std::vector<CUfunction> functions)
      : stream_(stream), plan_(std::move(plan)), functions_(std::move(functions)) {}

  void Enqueue(const Arguments& arguments) override {
    const Driver& driver = Driver::Get();
    for (size_t i = 0; i < functions_.size(); ++i) {
      const kernels::Launch& launch = plan_.launches[i];
      std::vector<void*> addresses(launch.operands.size());
      std::vector<void*> parameters(launch.operands.size());
      for (size_t k = 0; k < addresses.size(); ++k) {
        addresses[k] = Address(launch.operands[k].In(arguments));
        parameters[k] = static_cast<void*>(&addresses[k]);
      }
      Driver::Check(driver.launch(functions_[i], launch.groups, 1, 1, launch.group_size, 1, 1, 0,
                                  stream_, parameters.data(), nullptr),
                    "launch", launch.entry);
    }
  }

  uint64_t scratch_bytes() const override { return plan_.scratch_bytes; }
  std::string implementation() const override { return plan_.implementation; }

 private:
  cudaStream_t stream_;
  kernels::Plan plan_;
  std::vector<CUfunction> functions_;
};

}  // namespace

SharedKernels::SharedKernels(const cudaDeviceProp& device, cudaStream_t stream,
                             const std::string& cache_folder)
    : stream_(stream),
      limits_{.group_size = device.maxThreadsPerBlock,
              .local_memory = device.sharedMemPerBlock,
              .compute_units = device.multiProcessorCount},
      compiler_(device.major * 10 + device.minor, cache_folder) {}

void SharedKernels::Anticipate(std::span<const Signature> signatures) {
  struct Queue {
    std::vector<std::packaged_task<std::string()>> tasks;
    std::atomic<size_t> next = 0;
  };
  const auto queue = std::make_shared<Queue>();
  for (const Signature& signature : signatures) {
    kernels::Plan plan;
    try {
      plan = kernels::MakePlan(signature, limits_);
    } catch (const Error&) {
      break;  // Prepare meets the same error, and its caller can name the layer.
    }
    for (const kernels::Launch& launch : plan.launches) {
      const Key key(launch.source, launch.exact);
      if (modules_.contains(key) || binaries_.contains(key)) continue;
      queue->tasks.emplace_back([this, launch] { return compiler_.Compile(launch); });
      binaries_[key] = queue->tasks.back().get_future();
    }
  }
  constexpr size_t kMostThreads = 16;
  const size_t cores = std::min<size_t>(UsableThreads(), kMostThreads);
  for (size_t i = 0; i < std::min(cores, queue->tasks.size()); ++i) {
    compilers_.emplace_back([queue](const std::stop_token& stop) {
      for (size_t task = 0;
           !stop.stop_requested() && (task = queue->next++) < queue->tasks.size();) {
        queue->tasks[task]();
      }
    });
  }
}

std::unique_ptr<Kernel> SharedKernels::Prepare(const Signature& signature) {
  for (kernels::DeviceLimits limits = limits_;; limits.group_size /= 2) {
    if (auto kernel = Prepare(kernels::MakePlan(signature, limits))) return kernel;
  }
}

std::unique_ptr<Kernel> SharedKernels::Prepare(kernels::Plan plan) {
  std::vector<CUfunction> functions;
  functions.reserve(plan.launches.size());
  for (const kernels::Launch& launch : plan.launches) functions.push_back(Load(launch));
  if (!std::ranges::equal(functions, plan.launches, TakesItsGroup)) return nullptr;
  return std::make_unique<PlannedKernel>(stream_, std::move(plan), std::move(functions));
}

CUfunction SharedKernels::Load(const kernels::Launch& launch) {
  const Driver& driver = Driver::Get();
  const Key key(launch.source, launch.exact);
  std::shared_ptr<CUmod_st>& module = modules_[key];
  if (module == nullptr) {
    const auto anticipated = binaries_.extract(key);
    const std::string binary = anticipated ? anticipated.mapped().get() : compiler_.Compile(launch);
    CUmodule loaded = nullptr;
    Driver::Check(driver.load(&loaded, binary.c_str()), "load", launch.entry);
    module.reset(loaded, driver.unload);
  }
  CUfunction function = nullptr;
  Driver::Check(driver.function(&function, module.get(), launch.entry.c_str()), "find",
                launch.entry);
  return function;
}

}  // namespace lionet::cuda
