// Finds the OpenCL devices of all platforms, and what each can do.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "backend/kernels/plan.h"
#include "backend/opencl/api.h"
#include "runtime/backend.h"

namespace lionet::opencl {

// The environment variable that makes a device pass for another; docs/devices.md has its keys.
inline constexpr const char* kLimitsVariable = "LIONET_OPENCL_LIMITS";

struct Device {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  DeviceInfo info;
  kernels::DeviceLimits limits;
  std::set<std::string> extensions;
  // Options for kernels whose every operation is to be correctly rounded.
  std::string exact_options;
  // All that a compiled binary depends on.
  std::string identity;
};

// In the order of the platforms, with kLimitsVariable applied. A platform that is empty or does not
// answer is passed over. Throws if that leaves no device.
std::vector<Device> FindDevices();

}  // namespace lionet::opencl
