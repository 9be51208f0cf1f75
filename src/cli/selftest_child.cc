// The side of `lionet selftest` that runs the op cases on a device and on the CPU.
#include <unistd.h>

#include "base/fail.h"
#include "cli/devices.h"
#include "cli/selftest.h"
#include "job/site.h"
#include "runtime/devices.h"
#include "runtime/op_cases/cross_check.h"

namespace lionet::selftest {
namespace {

Precision ParsePrecision(const std::optional<std::string>& name) {
  const std::optional<Precision> known = FindPrecision(name.value_or("fp32"));
  if (known && known != Precision::kTf32) return *known;
  throw BadInput("selftest checks the precision fp32, bf16 or fp16, not '{}'", name.value_or(""));
}

}  // namespace

int RunCases(const Settings& settings, std::span<const OpCase* const> cases, int channel) try {
  const auto send = [&](char kind, const std::string& text) {
    const std::string message = kind + text + '\0';
    if (write(channel, message.data(), message.size()) < 0) throw RunFailed("the parent is gone");
  };
  const Precision precision = ParsePrecision(settings.precision);
  const std::string name = settings.device.value_or("auto");
  ParseDeviceRequest(name);  // One device, and no list.
  const auto device =
      OpenDevice(ChooseDevice(name).device, {precision, false, 2, ReadSiteSettings().cache_folder});
  const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
  send(kOpened, DeviceReport(device->info()));
  for (const OpCase* op_case : cases) {
    try {
      CrossCheck(*op_case, *device, *cpu, precision);
    } catch (const Error& error) {
      // The device may be in any state now, so the parent starts afresh.
      send(kFailed, error.what());
      return 0;
    }
    send(kPassed, "");
  }
  return 0;
} catch (...) {
  const Error error = CurrentError();
  fmt::print(stderr, "lionet: {}\n", error.what());
  return static_cast<int>(error.kind());
}

}  // namespace lionet::selftest
