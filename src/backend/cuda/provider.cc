// Finds and opens CUDA devices, and registers the back end.
#include "backend/cuda/backend.h"
#include "base/text.h"
#include "lionet/registry.h"
#include "runtime/devices.h"

namespace lionet::cuda {
namespace {

constexpr int kOldestCapability = CUDART_VERSION >= 13000 ? 75 : 50;

std::string VersionText(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int DriverVersion() {
  int version = 0;
  Check(cudaDriverGetVersion(&version), "read the driver's version");
  return version;
}

int CountDevices() {
  if (DriverVersion() == 0) {
    throw BadInput(
        "no NVIDIA driver is installed (libcuda.so.1 does not load); in a container, pass the GPU "
        "in with --gpus all");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw BadInput(
        "the NVIDIA driver supports CUDA {}, and Lionet was built with CUDA {}; update the driver",
        VersionText(DriverVersion()), VersionText(CUDART_VERSION));
  }
  if (status != cudaSuccess || count == 0) {
    throw BadInput(
        "CUDA finds no GPU ({}); see whether nvidia-smi lists one, and CUDA_VISIBLE_DEVICES hides "
        "it",
        cudaGetErrorString(status));
  }
  return count;
}

cudaDeviceProp Properties(int index) {
  cudaDeviceProp device = {};
  Check(cudaGetDeviceProperties(&device, index), "describe the device");
  return device;
}

// Makes no context, so a process that only lists devices takes none of their memory.
DeviceInfo Info(int index, const cudaDeviceProp& device) {
  int kilohertz = 0;
  Check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, index), "read the device's clock");
  DeviceInfo info = {
      .kind = "cuda",
      .index = index,
      .name = device.name,
      .is_gpu = true,
      .memory_bytes = device.totalGlobalMem,
      .largest_allocation = device.totalGlobalMem,
      .details = {{"version", fmt::format("compute capability {}.{}", device.major, device.minor)},
                  {"driver", "CUDA " + VersionText(DriverVersion())},
                  {"libraries",
                   fmt::format("CUDA {}, {}", VersionText(CUDART_VERSION), Libraries())},
                  {"multiprocessors",
                   fmt::format("{} at {} MHz", device.multiProcessorCount, kilohertz / 1000)},
                  {"largest block", fmt::format("{} threads", device.maxThreadsPerBlock)},
                  {"shared memory", FormatBytes(device.sharedMemPerBlock)}},
      .precisions = {Precision::kFp32, Precision::kFp16}};
  // Tensor cores came with compute capability 7.0, for fp16 alone, and the GTX 16 series lacks
  // them. Those for tf32 and for bf16 came with 8.0.
  if (device.major == 7 && info.name.find("GTX") == std::string::npos) {
    info.fastest = Precision::kFp16;
  }
  if (device.major >= 8) {
    info.precisions.insert({Precision::kTf32, Precision::kBf16});
    info.fastest = Precision::kBf16;
  }
  if (device.major * 10 + device.minor < kOldestCapability) {
    info.details.emplace_back(
        kUnusable,
        fmt::format("CUDA {} compiles for compute capability {}.{} and later",
                    VersionText(CUDART_VERSION), kOldestCapability / 10, kOldestCapability % 10));
  }
  return info;
}

std::vector<DeviceInfo> List() {
  std::vector<DeviceInfo> devices(CountDevices());
  for (int i = 0; i < std::ssize(devices); ++i) devices[i] = Info(i, Properties(i));
  return devices;
}

std::unique_ptr<Backend> Open(int index, const BackendOptions& options) {
  const cudaDeviceProp device = Properties(index);
  return std::make_unique<CudaBackend>(Info(index, device), device, options);
}

const Registration<BackendProvider> kRegistration({"cuda"}, {List, Open});

}  // namespace
}  // namespace lionet::cuda
