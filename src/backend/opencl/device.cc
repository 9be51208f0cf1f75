#include "backend/opencl/device.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "runtime/devices.h"

namespace lionet::opencl {
namespace {

constexpr std::string_view kUsualCauses =
    "The usual causes:\n"
    "  - no driver (ICD) is installed: /etc/OpenCL/vendors, or OCL_ICD_VENDORS, should hold a\n"
    "    .icd file, as from mesa-opencl-icd, intel-opencl-icd, nvidia-opencl-icd or "
    "pocl-opencl-icd\n"
    "  - this user may not open /dev/dri/renderD*: join the `render` group and log in again\n"
    "  - Mesa's Rusticl hides its devices until RUSTICL_ENABLE names a driver, such as radeonsi,\n"
    "    iris or panfrost";

// The least that the embedded profile allows; the kernels need no more.
constexpr uint64_t kLeastLocalMemory = 1024;

// The settings of kLimitsVariable: "work_group=64,memory=512MiB,without=cl_khr_fp64".
class Overrides {
 public:
  Overrides() {
    const char* variable = std::getenv(kLimitsVariable);
    text_ = variable == nullptr ? "" : variable;
    std::istringstream settings(text_);
    for (std::string setting; std::getline(settings, setting, ',');) {
      if (!CleanText(setting).empty()) Parse(setting);
    }
  }

  const std::string& text() const { return text_; }
  bool Hides(const std::string& extension) const { return hidden_.contains(extension); }
  uint64_t Replace(const std::string& key, uint64_t real) const {
    return numbers_.contains(key) ? numbers_.at(key) : real;
  }
  uint64_t Lower(const std::string& key, uint64_t real) const {
    return std::min(real, Replace(key, real));
  }

 private:
  void Parse(const std::string& setting) {
    static const std::vector<std::string> kKeys = {
        "work_group", "local_memory", "compute_units", "largest_allocation", "memory",
        "without",    "gpu"};
    static const std::map<std::string, int> kUnitShifts = {
        {"", 0}, {"KiB", 10}, {"MiB", 20}, {"GiB", 30}};
    const size_t equals = setting.find('=');
    const std::string key = CleanText(setting.substr(0, equals));
    if (equals == std::string::npos || std::ranges::count(kKeys, key) == 0) {
      throw BadInput("{}: '{}' is not KEY=VALUE with one of the keys {}", kLimitsVariable, setting,
                     Join(kKeys));
    }
    const std::string value = CleanText(setting.substr(equals + 1));
    if (key == "without") {
      hidden_.insert(value);
      return;
    }
    uint64_t number = 0;
    const char* end = value.data() + value.size();
    const auto unit =
        kUnitShifts.find(CleanText({std::from_chars(value.data(), end, number).ptr, end}));
    const uint64_t least = key == "local_memory" ? kLeastLocalMemory : 1;
    if (unit == kUnitShifts.end() || number > UINT64_MAX >> unit->second ||
        number << unit->second < least) {
      throw BadInput(
          "{}: {} must be a whole number from {} up, with KiB, MiB, GiB or no unit, not '{}'",
          kLimitsVariable, key, least, value);
    }
    numbers_[key] = number << unit->second;
  }

  std::string text_;
  std::map<std::string, uint64_t> numbers_;
  std::set<std::string> hidden_;
};

// Calls clGetPlatformIDs or clGetDeviceIDs, which report "none" as an error.
template <typename Id>
std::vector<Id> ListIds(auto get_ids, auto... which) {
  cl_uint count = 0;
  if (get_ids(which..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  Check(get_ids(which..., count, ids.data(), nullptr), "a query");
  return ids;
}

int Narrow(uint64_t count) { return static_cast<int>(std::min<uint64_t>(count, 1 << 20)); }

class DeviceReader {
 public:
  DeviceReader(cl_platform_id platform, cl_device_id id, const Overrides& overrides)
      : overrides_(overrides) {
    device_.platform = platform;
    device_.id = id;
  }

  Device Read(int index) {
    DeviceInfo& info = device_.info;
    info.kind = "opencl";
    info.index = index;
    info.name = Text(CL_DEVICE_NAME);
    // The kernels compute in float32 whatever they load, so 16 bits need no extension.
    info.precisions = {Precision::kFp32, Precision::kBf16, Precision::kFp16};
    // Oclgrind, a simulator, claims every type.
    const auto type = Value<cl_device_type>(CL_DEVICE_TYPE);
    info.is_gpu = (type & CL_DEVICE_TYPE_GPU) != 0 && (type & CL_DEVICE_TYPE_CPU) == 0;
    std::istringstream extensions(Text(CL_DEVICE_EXTENSIONS));
    for (std::string name; extensions >> name;) {
      if (!overrides_.Hides(name)) device_.extensions.insert(name);
    }
    if ((FloatSupport() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
      device_.exact_options = "-cl-fp32-correctly-rounded-divide-sqrt";
    }
    device_.identity =
        Join({"opencl", Platform(), info.name, Text(CL_DEVICE_VERSION), Text(CL_DRIVER_VERSION)});
    ReadLimits();
    ListDetails();
    return device_;
  }

 private:
  template <typename T>
  T Value(cl_device_info what) const {
    return Query<T>(clGetDeviceInfo, device_.id, what);
  }
  std::string Text(cl_device_info what) const {
    return QueryText(clGetDeviceInfo, device_.id, what);
  }
  cl_device_fp_config FloatSupport() const {
    return Value<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG);
  }
  std::string Platform() const {
    return fmt::format("{}, {}", QueryText(clGetPlatformInfo, device_.platform, CL_PLATFORM_NAME),
                       QueryText(clGetPlatformInfo, device_.platform, CL_PLATFORM_VERSION));
  }

  void ReadLimits() {
    DeviceInfo& info = device_.info;
    info.memory_bytes = overrides_.Lower("memory", Value<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE));
    // A buffer's size is a size_t, which a 32-bit host may have too small for the device's limit.
    info.largest_allocation = std::min<uint64_t>(
        {overrides_.Lower("largest_allocation", Value<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
         info.memory_bytes, std::numeric_limits<size_t>::max()});

    std::vector<size_t> extents(Value<cl_uint>(CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
    Check(clGetDeviceInfo(device_.id, CL_DEVICE_MAX_WORK_ITEM_SIZES,
                          extents.size() * sizeof(size_t), extents.data(), nullptr),
          "a query");
    const size_t group = std::min(Value<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE), extents.at(0));
    device_.limits = {
        Narrow(overrides_.Lower("work_group", group)),
        overrides_.Lower("local_memory", Value<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
        Narrow(overrides_.Replace("compute_units", Value<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS))),
        info.is_gpu || overrides_.Replace("gpu", 0) > 0};
  }

  // Why Lionet cannot run on it, or "".
  std::string Obstacle() const {
    // The device's own version, which may be below its platform's.
    const std::string language = Text(CL_DEVICE_OPENCL_C_VERSION);
    if (language.starts_with("OpenCL C 1.0") || language.starts_with("OpenCL C 1.1")) {
      return fmt::format("it has {}, and Lionet needs OpenCL C 1.2", language);
    }
    if (Value<cl_bool>(CL_DEVICE_AVAILABLE) == CL_FALSE) return "its driver says it is unavailable";
    if (Value<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) return "it has no compiler";
    if (Text(CL_DEVICE_PROFILE) == "EMBEDDED_PROFILE" &&
        !device_.extensions.contains("cles_khr_int64")) {
      return "it lacks cles_khr_int64";
    }
    return "";
  }

  void ListDetails() {
    const auto yes_no = [](bool holds) { return holds ? "yes" : "no"; };
    const kernels::DeviceLimits& limits = device_.limits;
    auto& details = device_.info.details;
    details = {{"platform", Platform()},
               {"version", Text(CL_DEVICE_VERSION)},
               {"language", Text(CL_DEVICE_OPENCL_C_VERSION)},
               {"driver", Text(CL_DRIVER_VERSION)},
               {"compute units", std::to_string(limits.compute_units)},
               {"clock", fmt::format("{} MHz", Value<cl_uint>(CL_DEVICE_MAX_CLOCK_FREQUENCY))},
               {"work group", fmt::format("up to {} threads", limits.group_size)},
               {"local memory", FormatBytes(limits.local_memory)},
               // The driver counts bits.
               {"buffer alignment", FormatBytes(Value<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8)},
               {"addresses", fmt::format("{} bits", Value<cl_uint>(CL_DEVICE_ADDRESS_BITS))},
               {"denormals", yes_no((FloatSupport() & CL_FP_DENORM) != 0)},
               {"fp16", yes_no(device_.extensions.contains("cl_khr_fp16"))},
               {"fp64", yes_no(device_.extensions.contains("cl_khr_fp64"))}};
    if (!overrides_.text().empty()) details.emplace_back(kLimitsVariable, overrides_.text());
    if (const std::string reason = Obstacle(); !reason.empty()) {
      details.emplace_back(kUnusable, reason);
    }
  }

  const Overrides& overrides_;
  Device device_;
};

}  // namespace

std::vector<Device> FindDevices() {
  const Overrides overrides;
  std::vector<Device> devices;
  std::vector<std::string> findings;
  for (cl_platform_id platform : ListIds<cl_platform_id>(clGetPlatformIDs)) {
    try {
      const auto ids = ListIds<cl_device_id>(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL);
      for (cl_device_id id : ids) {
        const auto index = static_cast<int>(devices.size());
        devices.push_back(DeviceReader(platform, id, overrides).Read(index));
      }
      findings.push_back(fmt::format("the platform '{}' has no device",
                                     QueryText(clGetPlatformInfo, platform, CL_PLATFORM_NAME)));
    } catch (const Error& error) {
      findings.emplace_back(error.what());
    }
  }
  if (!devices.empty()) return devices;
  if (findings.empty()) findings.emplace_back("no platform is installed");
  throw BadInput("there is no OpenCL device: {}. {}", Join(findings, "; "), kUsualCauses);
}

}  // namespace lionet::opencl
