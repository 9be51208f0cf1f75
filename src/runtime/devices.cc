#include "runtime/devices.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "lionet/registry.h"

namespace lionet {
namespace {

// In the order of Precision.
constexpr std::array<const char*, 4> kPrecisionNames = {"fp32", "tf32", "bf16", "fp16"};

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

// Why the device cannot be used, or "".
std::string Obstacle(const DeviceInfo& device) {
  for (const auto& [name, value] : device.details) {
    if (name == kUnusable) return fmt::format("{} cannot be used: {}", Describe(device), value);
  }
  return "";
}

// The devices that a request deals out. They are unusable only if it has no others.
std::vector<DeviceInfo> Candidates(const DeviceRequest& request) {
  std::vector<DeviceInfo> devices = ListDevices(request.kind);
  if (request.index) {
    if (static_cast<size_t>(*request.index) < devices.size()) return {devices[*request.index]};
    throw BadInput("there is no device {0}:{1}; the last is {0}:{2} (see `lionet devices`)",
                   request.kind, *request.index, devices.size() - 1);
  }
  const auto prefer = [&](auto is_better) {
    if (std::ranges::any_of(devices, is_better)) std::erase_if(devices, std::not_fn(is_better));
  };
  prefer([](const DeviceInfo& device) { return device.is_gpu; });
  prefer([](const DeviceInfo& device) { return Obstacle(device).empty(); });
  return devices;
}

std::vector<DeviceInfo> BestCandidates(std::vector<std::string>& passed_over) {
  for (const std::string kind : {"cuda", "opencl"}) {
    std::string reason;
    try {
      std::vector<DeviceInfo> devices = Candidates({kind, std::nullopt});
      reason = devices[0].is_gpu ? Obstacle(devices[0]) : devices[0].name + " is not a GPU";
      if (reason.empty()) return devices;
    } catch (const Error& error) {
      reason = error.what();
    }
    passed_over.push_back(fmt::format("{}: {}", kind, reason));
  }
  return ListDevices("cpu");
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

std::vector<std::string> ParseDeviceList(const std::string& list) {
  std::vector<std::string> requests;
  std::istringstream text(list + ",");
  for (std::string request; std::getline(text >> std::ws, request, ',');) {
    ParseDeviceRequest(request);
    requests.push_back(request);
  }
  return requests;
}

DeviceChoice ChooseDevice(const std::string& list, int turn, int workers) {
  const std::vector<std::string> requests = ParseDeviceList(list);
  const std::string& request = requests[turn % requests.size()];
  const auto asked_before = [&](int end) {
    size_t count = 0;
    for (int other = 0; other < end; ++other) count += requests[other % requests.size()] == request;
    return count;
  };
  DeviceChoice choice;
  const std::vector<DeviceInfo> devices = request == "auto"
                                              ? BestCandidates(choice.passed_over)
                                              : Candidates(ParseDeviceRequest(request));
  const size_t index = asked_before(turn) % devices.size();
  choice.device = devices[index];
  const size_t askers = asked_before(std::max(workers, turn + 1));
  choice.sharers = static_cast<int>(CeilDiv(askers - index, devices.size()));
  return choice;
}

std::string PrecisionName(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

std::optional<Precision> FindPrecision(const std::string& name) {
  const auto* known = std::ranges::find(kPrecisionNames, name);
  if (known == kPrecisionNames.end()) return std::nullopt;
  return static_cast<Precision>(known - kPrecisionNames.begin());
}

std::string PrecisionNames(const std::set<Precision>& precisions) {
  std::vector<std::string> names;
  names.reserve(precisions.size());
  for (const Precision precision : precisions) names.push_back(PrecisionName(precision));
  return Join(names);
}

Precision DefaultPrecision(const DeviceInfo& device) {
  const bool has_tf32 = device.is_gpu && device.precisions.contains(Precision::kTf32);
  return has_tf32 ? Precision::kTf32 : Precision::kFp32;
}

std::unique_ptr<Backend> OpenDevice(const DeviceInfo& device, const BackendOptions& options) {
  if (const std::string obstacle = Obstacle(device); !obstacle.empty()) {
    throw BadInput("{}", obstacle);
  }
  if (!device.precisions.contains(options.precision)) {
    throw BadInput("{} has no {}; choose another --device, or a --precision that it has: {}",
                   Describe(device), PrecisionName(options.precision),
                   PrecisionNames(device.precisions));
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
