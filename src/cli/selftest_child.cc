// The side of `lionet selftest` that runs the op cases on a device and on the CPU.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <limits>

#include "base/fail.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "cli/selftest.h"
#include "job/site.h"
#include "runtime/devices.h"
#include "runtime/op_cases_runner.h"

namespace lionet::selftest {
namespace {

// An element-wise result differs only by the last digits of a function such as exp.
constexpr double kElementwiseTolerance = 1e-5;
// Any other has sums in another order. They may cancel, so its error is measured against the
// output's root mean square as well as the element.
constexpr double kSumTolerance = 1e-3;

void Send(char kind, const std::string& text = "") {
  const std::string message = kind + text + '\0';
  if (write(kChannel, message.data(), message.size()) != std::ssize(message)) {
    throw RunFailed("this command is a part of `lionet selftest`, which is not listening");
  }
}

double RootMeanSquare(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

// Empty if there is none.
std::string Disagreement(const std::vector<double>& actual, const std::vector<double>& expected,
                         bool elementwise) {
  const bool counts = std::ranges::all_of(expected, [](double x) { return x == std::floor(x); });
  const double tolerance = elementwise ? kElementwiseTolerance : counts ? 0 : kSumTolerance;
  const double scale = elementwise ? 0 : RootMeanSquare(expected);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < expected.size(); ++i) {
    // A device may flush subnormal numbers to zero.
    const double room =
        tolerance * (std::abs(expected[i]) + scale) + std::numeric_limits<float>::min();
    const bool agrees = std::isfinite(expected[i]) ? std::abs(actual[i] - expected[i]) <= room
                        : std::isnan(expected[i])  ? std::isnan(actual[i])
                                                   : actual[i] == expected[i];
    if (!agrees) wrong.push_back(i);
  }
  if (wrong.empty()) return "";
  if (std::ranges::count(actual, 0.0) == std::ssize(actual)) return "is all zeros";
  return fmt::format("has {} of {} elements wrong; element {} is {:.7g}, not {:.7g}", wrong.size(),
                     expected.size(), wrong[0], actual[wrong[0]], expected[wrong[0]]);
}

void CheckCase(const OpCase& op_case, Backend& device, Backend& cpu) {
  const std::vector<HostTensor> expected = CaseRunner(cpu, op_case).Run();
  CaseRunner runner(device, op_case);
  const std::vector<HostTensor> actual = runner.Run(CaseRunner::Launch::kCaptured);
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string fault = Disagreement(actual[i].values, expected[i].values,
                                           std::holds_alternative<op::Map>(op_case.op));
    if (!fault.empty()) throw RunFailed("output {} of '{}' {}", i, runner.implementation(), fault);
  }
}

struct Settings {
  std::string device;
  std::vector<std::string> ops;
  std::optional<int> first;
};

int Run(const Settings& settings) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto device = OpenDevice(ChooseDevice(settings.device).device,
                                 {.threads = 2, .cache_folder = ReadSiteSettings().cache_folder});
  const auto cpu = OpenDevice(ChooseDevice("cpu").device, {});
  Send(kOpened, DeviceReport(device->info()));
  const std::vector<const OpCase*> cases = SelectCases(settings.ops);
  for (size_t i = settings.first.value_or(0); i < cases.size(); ++i) {
    try {
      CheckCase(*cases[i], *device, *cpu);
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
  options.Repeated("--op", settings->ops, "");
  options.Integer("--first", settings->first, 0, std::numeric_limits<int>::max(), "");
  return [settings] { return Run(*settings); };
}

const Registration<Command> kChild({"selftest-child"}, {"", "", Define});

}  // namespace
}  // namespace lionet::selftest
