#include "cli/check_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <map>
#include <set>

#include "base/text.h"
#include "driver/launch_options.h"
#include "runtime/device.h"
#include "train/buckets.h"
#include "train/exchange/exchange.h"
#include "train/exchange/tree_sum.h"
#include "train/server/server_memory.h"
#include "train/state/snapshots.h"
#include "train/worker/fit.h"

namespace lionet {
namespace {

constexpr uint64_t kAnySize = std::numeric_limits<uint64_t>::max();
// Measured on the CPU: the sockets and threads of a running process, and its kernels' code.
constexpr uint64_t kRunningBytes = 4 << 20;
constexpr uint64_t kKernelBytes = 4 << 20;

// What a process reads of its peers' memory, which the system counts for both: the gradients of its
// own buckets, and the others' values, in each version that it is referred to.
uint64_t PeerBytes(const TrainingPlan& plan, int process) {
  const Topology& topology = plan.topology();
  const int server = process - topology.ServerProcess(0, 0);
  uint64_t gradients = 0;
  for (const int worker : plan.ActiveWorkers()) {
    if (worker == process ||
        topology.ServerGroupOf(worker) != server / topology.servers_per_group())
      continue;
    const bool streams = plan.exchange().streams_gradients();
    gradients += streams ? 1 : SubtreesOf(plan.Passes(kTrain, worker)).size();
  }
  const bool one_version =
      plan.exchange().shards_parameters() || topology.worker_groups > 1 || topology.narrow_weights;
  uint64_t bytes = 0;
  for (const Bucket& bucket : plan.buckets().all()) {
    if (server >= 0 && bucket.server == server % topology.servers_per_group()) {
      bytes += bucket.group.frozen ? 0 : gradients * bucket.floats.size() * sizeof(float);
    } else if (plan.IsActive(process)) {
      bytes += (one_version ? 1 : 2) * bucket.bytes.size();
    }
  }
  return bytes;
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
  std::map<std::pair<Programs, size_t>, std::pair<Footprint, Footprint>> footprints;
  uint64_t most_on_gpu = 0;
  const auto describe = [&](int process) {
    Programs programs;
    for (const Phase phase : plan.phases()) {
      for (const Pass& pass : plan.Passes(phase, process)) programs.emplace(pass.net, pass.part);
    }
    const size_t gradients =
        plan.exchange().streams_gradients() ? 0 : StackDepth(plan.Passes(kTrain, process));
    const auto [entry, added] = footprints.try_emplace({programs, gradients});
    auto& [on_cpu, on_gpu] = entry->second;
    if (added) {
      on_cpu = WorkerFootprint(plan, process, AnyDevice(/*is_gpu=*/false, kAnySize), precision);
      on_gpu = WorkerFootprint(plan, process, AnyDevice(/*is_gpu=*/true, kAnySize), precision);
    }
    const uint64_t served = ServerBytes(plan, process);
    const uint64_t batch = on_cpu.batch;
    const uint64_t parameters = on_cpu.parameters + served;
    const uint64_t snapshot = SnapshotBytes(plan, process);
    const uint64_t rest = measured.program_bytes + kRunningBytes + kKernelBytes +
                          (plan.IsActive(process) ? measured.data_bytes : 0);
    const uint64_t peers = PeerBytes(plan, process);
    if (process < plan.topology().workers) {
      most_on_gpu = std::max(most_on_gpu, on_gpu.parameters + served + on_gpu.batch);
    }
    return std::array{
        parameters + batch + snapshot + peers + rest, parameters, batch, snapshot, peers, rest};
  };

  fmt::print("\n{:<20} {:>12} {:>12} {:>12} {:>12} {:>12} {:>12}\n", "memory", "peak", "parameters",
             "batch", "checkpoint", "peers'", "the rest");
  fmt::print(
      "{:<20} {:>12}\n", "driver",
      FormatBytes(std::max(measured.driver_peak_bytes, measured.program_bytes + kRunningBytes)));
  const Topology& topology = plan.topology();
  for (int first = 0, end = 1; first < topology.processes(); first = end++) {
    // Servers' shares differ a little. A row has the largest of those that are within 5%.
    auto sizes = describe(first);
    for (const uint64_t peak = sizes[0]; end < topology.processes() && end != topology.workers;
         ++end) {
      const auto next = describe(end);
      if (std::max(next[0], peak) - std::min(next[0], peak) > peak / 20) break;
      sizes = std::max(sizes, next);
    }
    std::string figures;
    for (const uint64_t bytes : sizes) figures += fmt::format(" {:>12}", FormatBytes(bytes));
    const int last = end - 1 - (first < topology.workers ? 0 : topology.workers);
    fmt::print("{:<20}{}\n",
               ProcessName(topology, first) + (end > first + 1 ? fmt::format(" to {}", last) : ""),
               figures);
  }
  if (topology.processes() > 1) {
    fmt::print(
        "A process reads its peers' memory where it lies, so a host holds that only once.\n");
  }
  fmt::print("Only a worker's parameters and batch would lie on its device: at most {} on a GPU.\n",
             FormatBytes(most_on_gpu));
}

}  // namespace lionet
