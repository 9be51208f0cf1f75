// Finding, choosing and opening devices, with the back-end modules loaded on demand.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace lionet {

// "cpu", "cuda", "opencl".
const std::vector<std::string>& DeviceKinds();

// The detail of a listed device that says why Lionet cannot run on it, if there is a reason.
inline constexpr const char* kUnusable = "unusable";

// Throws, saying why, if the kind was not built, its module does not load or it has no device.
std::vector<DeviceInfo> ListDevices(const std::string& kind);

// What a user asks for: `cpu`, `cuda[:N]`, `opencl[:N]` or `auto`.
struct DeviceRequest {
  std::string kind;
  std::optional<int> index;
};
DeviceRequest ParseDeviceRequest(const std::string& text);

// "cuda:0,cuda:1" as its requests. Throws on one that names no kind of device.
std::vector<std::string> ParseDeviceList(const std::string& list);

struct DeviceChoice {
  DeviceInfo device;
  std::vector<std::string> passed_over;  // Under `auto`, why each better kind was not taken.
  int sharers = 1;                       // The workers that the same request gives this device.
};

// The device of the worker at place `turn` among a host's `workers`, to which the list's requests
// are dealt in turn. Those who get the same request without an index are dealt that kind's usable
// GPUs or, if it has no GPU, its other devices. `auto` takes the first of CUDA, OpenCL and the CPU
// that has such a GPU.
DeviceChoice ChooseDevice(const std::string& list, int turn = 0, int workers = 1);

// "fp32", "tf32", "bf16" or "fp16".
std::string PrecisionName(Precision precision);
// Nothing for any other name.
std::optional<Precision> FindPrecision(const std::string& name);
// "fp32, tf32".
std::string PrecisionNames(const std::set<Precision>& precisions);

// For one who asks for none: tf32 on a GPU that has it, and otherwise fp32.
Precision DefaultPrecision(const DeviceInfo& device);

// Throws on an unusable device, and on a precision that it lacks.
std::unique_ptr<Backend> OpenDevice(const DeviceInfo& device, const BackendOptions& options);

// "cuda:0"; "cpu".
std::string DeviceId(const DeviceInfo& device);
// "cuda:0 (NVIDIA H200)".
std::string Describe(const DeviceInfo& device);

}  // namespace lionet
