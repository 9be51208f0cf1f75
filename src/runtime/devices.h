// Finding, choosing and opening devices, with the back-end modules loaded on demand.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace lionet {

// "cpu", "cuda", "opencl".
const std::vector<std::string>& DeviceKinds();

// Throws, saying why, if the kind was not built, its module does not load or it has no device.
std::vector<DeviceInfo> ListDevices(const std::string& kind);

// What a user asks for: `cpu`, `cuda[:N]`, `opencl[:N]` or `auto`.
struct DeviceRequest {
  std::string kind;
  std::optional<int> index;
};
DeviceRequest ParseDeviceRequest(const std::string& text);

struct DeviceChoice {
  DeviceInfo device;
  std::vector<std::string> passed_over;  // Under `auto`, why each better kind was not taken.
};

// Without an index, a kind's GPUs (or, if it has none, all its devices) are dealt by `turn`.
// `auto` takes the first of CUDA, an OpenCL GPU and the CPU.
DeviceChoice ChooseDevice(const std::string& request, int turn = 0);

std::unique_ptr<Backend> OpenDevice(const DeviceInfo& device, const BackendOptions& options);

// "cuda:0"; "cpu".
std::string DeviceId(const DeviceInfo& device);
// "cuda:0 (NVIDIA H200)".
std::string Describe(const DeviceInfo& device);

}  // namespace lionet
