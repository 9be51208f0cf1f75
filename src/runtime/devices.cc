#include "runtime/devices.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/fail.h"
#include "lionet/registry.h"

namespace lionet {
namespace {

// Modules lie beside liblionet, in a build tree as in an installation, wherever that is moved.
std::filesystem::path ModulePath(const std::string& kind) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&ModulePath), &library);
  return std::filesystem::path(library.dli_fname).replace_filename("liblionet-" + kind + ".so");
}

const BackendProvider& Provider(const std::string& kind) {
  if (Registry<BackendProvider>::Find(kind) == nullptr) {
    const std::filesystem::path module = ModulePath(kind);
    if (!std::filesystem::exists(module)) {
      throw BadInput("this Lionet has no {0} back end; configure it with --enable-{0}", kind);
    }
    if (dlopen(module.c_str(), RTLD_NOW) == nullptr) {
      throw BadInput("the {} back end does not load: {}", kind, dlerror());
    }
  }
  return *Registry<BackendProvider>::Find(kind);
}

DeviceInfo Choose(const DeviceRequest& request, int turn) {
  std::vector<DeviceInfo> devices = ListDevices(request.kind);
  if (request.index) {
    if (static_cast<size_t>(*request.index) < devices.size()) return devices[*request.index];
    throw BadInput("there is no device {0}:{1}; the last is {0}:{2} (see `lionet devices`)",
                   request.kind, *request.index, devices.size() - 1);
  }
  if (std::ranges::any_of(devices, &DeviceInfo::is_gpu)) {
    std::erase_if(devices, [](const DeviceInfo& device) { return !device.is_gpu; });
  }
  return devices[turn % devices.size()];
}

}  // namespace

const std::vector<std::string>& DeviceKinds() {
  static const std::vector<std::string> kKinds = {"cpu", "cuda", "opencl"};
  return kKinds;
}

std::vector<DeviceInfo> ListDevices(const std::string& kind) {
  return Provider(kind).list_devices();
}

DeviceRequest ParseDeviceRequest(const std::string& text) {
  const size_t colon = text.find(':');
  DeviceRequest request{text.substr(0, colon), std::nullopt};
  bool valid = text == "auto" || std::ranges::count(DeviceKinds(), request.kind) == 1;
  if (colon != std::string::npos) {
    int index = -1;
    const char* end = text.data() + text.size();
    valid = valid && std::from_chars(text.data() + colon + 1, end, index).ptr == end && index >= 0;
    request.index = index;
  }
  if (!valid) throw BadInput("'{}' is not a device; use cpu, cuda[:N], opencl[:N] or auto", text);
  return request;
}

DeviceChoice ChooseDevice(const std::string& request, int turn) {
  if (request != "auto") return {Choose(ParseDeviceRequest(request), turn), {}};
  std::vector<std::string> passed_over;
  for (const std::string kind : {"cuda", "opencl"}) {
    try {
      const DeviceInfo device = Choose({kind, std::nullopt}, turn);
      if (device.is_gpu) return {device, passed_over};
      passed_over.push_back(fmt::format("{}: {} is not a GPU", kind, device.name));
    } catch (const Error& error) {
      passed_over.push_back(fmt::format("{}: {}", kind, error.what()));
    }
  }
  return {Choose({"cpu", std::nullopt}, turn), passed_over};
}

std::unique_ptr<Backend> OpenDevice(const DeviceInfo& device, const BackendOptions& options) {
  if (options.precision == Precision::kBf16 && device.kind != "cuda") {
    throw BadInput("{} has no bf16, which needs --device cuda; use --precision fp32",
                   Describe(device));
  }
  return Provider(device.kind).open(device.index, options);
}

std::string DeviceId(const DeviceInfo& device) {
  return device.kind == "cpu" ? device.kind : fmt::format("{}:{}", device.kind, device.index);
}

std::string Describe(const DeviceInfo& device) {
  return fmt::format("{} ({})", DeviceId(device), device.name);
}

}  // namespace lionet
