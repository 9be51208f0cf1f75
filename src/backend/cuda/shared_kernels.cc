#include "backend/cuda/shared_kernels.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "backend/cuda/driver_api.h"
#include "base/cores.h"

namespace lionet::cuda {
namespace {

constexpr bool kGraphsLaunchEarly = CUDART_VERSION >= 12030;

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
  decltype(&cuFuncSetAttribute) set_attribute =
      FindInDriver<decltype(cuFuncSetAttribute)>("cuFuncSetAttribute");
  decltype(&cuLaunchKernelEx) launch = FindInDriver<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  decltype(&cuTensorMapEncodeTiled) encode =
      FindInDriver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
};

CUtensorMap TensorMap(const kernels::Boxed& matrix, const Arguments& arguments) {
  const std::array sizes = {static_cast<cuuint64_t>(matrix.columns),
                            static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t pitch = sizes[0] * sizeof(uint16_t);
  const std::array<cuuint32_t, 2> box = {64, static_cast<cuuint32_t>(matrix.box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map{};
  Check(
      Driver::Get().encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
                           Address(matrix.operand.In(arguments)), sizes.data(), &pitch, box.data(),
                           steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a matrix");
  return map;
}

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
  // See AWAIT_EARLIER_KERNELS in prelude.cl for what it means to launch `early`.
  PlannedKernel(cudaStream_t stream, bool early, kernels::Plan plan,
                std::vector<CUfunction> functions)
      : stream_(stream), early_(early), plan_(std::move(plan)), functions_(std::move(functions)) {}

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
      std::vector<CUtensorMap> maps;
      maps.reserve(launch.boxed.size());
      for (const kernels::Boxed& matrix : launch.boxed) {
        parameters.push_back(&maps.emplace_back(TensorMap(matrix, arguments)));
      }
      CUlaunchAttribute early{};
      early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      early.value.programmaticStreamSerializationAllowed = 1;
      const CUlaunchConfig grid = {.gridDimX = static_cast<unsigned>(launch.groups),
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = static_cast<unsigned>(launch.group_size),
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = static_cast<unsigned>(launch.dynamic_bytes),
                                   .hStream = stream_,
                                   .attrs = &early,
                                   .numAttrs = early_ ? 1U : 0U};
      Driver::Check(driver.launch(&grid, functions_[i], parameters.data(), nullptr), "launch",
                    launch.entry);
    }
  }

  uint64_t scratch_bytes() const override { return plan_.scratch_bytes; }
  std::string implementation() const override { return plan_.implementation; }

 private:
  cudaStream_t stream_;
  bool early_;
  kernels::Plan plan_;
  std::vector<CUfunction> functions_;
};

}  // namespace

SharedKernels::SharedKernels(const cudaDeviceProp& device, cudaStream_t stream,
                             const BackendOptions& options)
    : stream_(stream),
      limits_{.group_size = device.maxThreadsPerBlock,
              .local_memory = device.sharedMemPerBlock,
              .compute_units = device.multiProcessorCount,
              .capability = device.major * 10 + device.minor,
              .tf32 = options.precision == Precision::kTf32},
      compiler_(limits_.capability, options.cache_folder) {}

void SharedKernels::Anticipate(std::span<const Signature> signatures) {
  std::vector<kernels::Plan> plans;
  try {
    for (const Signature& signature : signatures) plans.push_back(MakePlan(signature, limits_));
  } catch (const Error& error) {
    VLOG(1) << error.what();  // Prepare meets it again, and its caller can name the layer.
  }
  Anticipate(plans);
}

void SharedKernels::Anticipate(std::span<const kernels::Plan> plans) {
  struct Queue {
    std::vector<std::packaged_task<std::string()>> tasks;
    std::atomic<size_t> next = 0;
  };
  const auto queue = std::make_shared<Queue>();
  for (const kernels::Plan& plan : plans) {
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
  return std::make_unique<PlannedKernel>(stream_, kGraphsLaunchEarly && limits_.capability >= 90,
                                         std::move(plan), std::move(functions));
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
  if (launch.dynamic_bytes > 0) {
    Driver::Check(driver.set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       static_cast<int>(launch.dynamic_bytes)),
                  "give shared memory to", launch.entry);
  }
  return function;
}

}  // namespace lionet::cuda
