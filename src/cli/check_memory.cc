#include "cli/check_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <set>

#include "base/text.h"
#include "comm/outbox.h"
#include "driver/launch_options.h"
#include "train/server/server.h"
#include "train/state/snapshots.h"
#include "train/worker/fit.h"

namespace lionet {
namespace {

constexpr uint64_t kAnySize = std::numeric_limits<uint64_t>::max();
// Measured on the CPU: the sockets and threads of a running process, and its kernels' code.
constexpr uint64_t kRunningBytes = 4 << 20;
constexpr uint64_t kKernelBytes = 4 << 20;

// The frames that wait for a process to take them. A peer may send its whole share, up to its
// window, and about half of that is there at once.
uint64_t MessageBytes(const TrainingPlan& plan, int process) {
  const Topology& topology = plan.topology();
  const uint64_t share =
      plan.table().BlockSize({kServers}) * sizeof(float) / topology.servers_per_group();
  const int peers = process >= topology.workers
                        ? plan.active_per_group()
                        : topology.servers_per_group() - (topology.separate_servers == 0 ? 1 : 0);
  return peers * std::min(share, Outbox::kWindowBytes) / 2;
}

}  // namespace

uint64_t ResidentBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field + ":") status >> kibibytes;
  }
  return kibibytes << 10;
}

void PrintMemory(const TrainingPlan& plan, Precision precision, const MeasuredMemory& measured) {
  // Workers with the same programs and as many gradients need only one dry run.
  using Programs = std::set<std::pair<const Net*, int>>;
  std::map<std::pair<Programs, size_t>, Footprint> footprints;
  const auto describe = [&](int process) {
    Programs programs;
    for (const Phase phase : plan.phases()) {
      for (const Pass& pass : plan.Passes(phase, process)) programs.emplace(pass.net, pass.part);
    }
    const auto [entry, added] =
        footprints.try_emplace({programs, StackDepth(plan.Passes(kTrain, process))});
    if (added) entry->second = WorkerFootprint(plan, process, kAnySize, precision);
    const uint64_t batch = entry->second.batch;
    const uint64_t parameters = entry->second.parameters + Server::DeviceBytes(plan, process);
    const uint64_t snapshot = SnapshotBytes(plan, process);
    const uint64_t rest = measured.program_bytes + kRunningBytes + kKernelBytes +
                          MessageBytes(plan, process) +
                          (plan.IsActive(process) ? measured.data_bytes : 0);
    return fmt::format("{:>12} {:>12} {:>12} {:>12} {:>12}",
                       FormatBytes(parameters + batch + snapshot + rest), FormatBytes(parameters),
                       FormatBytes(batch), FormatBytes(snapshot), FormatBytes(rest));
  };

  fmt::print("\n{:<20} {:>12} {:>12} {:>12} {:>12} {:>12}\n", "memory", "peak", "parameters",
             "batch", "checkpoint", "the rest");
  fmt::print(
      "{:<20} {:>12}\n", "driver",
      FormatBytes(std::max(measured.driver_peak_bytes, measured.program_bytes + kRunningBytes)));
  const Topology& topology = plan.topology();
  for (int first = 0, end = 1; first < topology.processes(); first = end++) {
    const std::string figures = describe(first);
    while (end < topology.processes() && end != topology.workers && describe(end) == figures) ++end;
    const int last = end - 1 - (first < topology.workers ? 0 : topology.workers);
    fmt::print("{:<20} {}\n",
               ProcessName(topology, first) + (end > first + 1 ? fmt::format(" to {}", last) : ""),
               figures);
  }
  fmt::print("With a GPU, only the parameters and the batch lie on it.\n");
}

}  // namespace lionet
