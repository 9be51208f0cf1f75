// The side of `lionet selftest` that runs the op cases on a device and on the CPU.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <limits>

#include "base/fail.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "cli/selftest.h"
#include "job/site.h"
#include "runtime/devices.h"
#include "runtime/op_cases/cross_check.h"

namespace lionet::selftest {
namespace {

void Send(char kind, const std::string& text = "") {
  const std::string message = kind + text + '\0';
  if (write(kChannel, message.data(), message.size()) != std::ssize(message)) {
    throw RunFailed("this command is a part of `lionet selftest`, which is not listening");
  }
}

struct Settings {
  std::string device;
  std::optional<std::string> precision;
  std::vector<std::string> ops;
  std::optional<int> first;
};

Precision ParsePrecision(const std::optional<std::string>& name) {
  if (name.value_or("fp32") == "fp32") return Precision::kFp32;
  if (name == "bf16") return Precision::kBf16;
  throw BadInput("selftest checks the precision fp32 or bf16, not '{}'", name.value_or(""));
}

int Run(const Settings& settings) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Precision precision = ParsePrecision(settings.precision);
  ParseDeviceRequest(settings.device);  // One device, and no list.
  const auto device = OpenDevice(ChooseDevice(settings.device).device,
                                 {precision, false, 2, ReadSiteSettings().cache_folder});
  const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
  Send(kOpened, DeviceReport(device->info()));
  const std::vector<const OpCase*> cases = SelectCases(settings.ops);
  for (size_t i = settings.first.value_or(0); i < cases.size(); ++i) {
    try {
      CrossCheck(*cases[i], *device, *cpu, precision);
    } catch (const Error& error) {
      // The device may be in any state now, so the parent starts afresh.
      Send(kFailed, error.what());
      return 0;
    }
    Send(kPassed);
  }
  return 0;
}

std::function<int()> Define(Options& options) {
  const auto settings = std::make_shared<Settings>();
  options.RequiredText("--device", settings->device, "");
  options.Text("--precision", settings->precision, "");
  options.Repeated("--op", settings->ops, "");
  options.Integer("--first", settings->first, 0, std::numeric_limits<int>::max(), "");
  return [settings] { return Run(*settings); };
}

const Registration<Command> kChild({"selftest-child"}, {"", "", Define});

}  // namespace
}  // namespace lionet::selftest
