// `lionet devices`: every device of every back end, or why there is none, and what `auto` picks.
#include "runtime/devices.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "lionet/error.h"

namespace lionet {
namespace {

int Run() {
  for (const std::string& kind : DeviceKinds()) {
    try {
      for (const DeviceInfo& device : ListDevices(kind)) fmt::print("{}\n", DeviceReport(device));
    } catch (const Error& error) {
      fmt::print("{}: {}\n\n", kind, error.what());
    }
  }
  fmt::print("auto picks {}: the first of a CUDA GPU, an OpenCL GPU and the CPU\n",
             Describe(ChooseDevice("auto").device));
  return 0;
}

const Registration<Command> kDevices({"devices"},
                                     {"List the devices, with their memory and limits",
                                      "lionet devices", [](Options& /*options*/) { return Run; }});

}  // namespace

std::string DeviceReport(const DeviceInfo& device) {
  std::vector<std::pair<std::string, std::string>> facts = {
      {"type", device.is_gpu ? "GPU" : "not a GPU"},
      {"memory", FormatBytes(device.memory_bytes)},
      {"largest allocation", FormatBytes(device.largest_allocation)}};
  facts.insert(facts.end(), device.details.begin(), device.details.end());
  facts.emplace_back("precisions",
                     fmt::format("{}; the fastest is {}", PrecisionNames(device.precisions),
                                 PrecisionName(device.fastest)));
  std::string report = Describe(device) + "\n";
  for (const auto& [name, value] : facts) report += fmt::format("  {:<20} {}\n", name, value);
  return report;
}

}  // namespace lionet
