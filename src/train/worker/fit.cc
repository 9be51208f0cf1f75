#include "train/worker/fit.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/program.h"
#include "train/state/snapshots.h"

namespace lionet {
namespace {

uint64_t Block(const char* what, uint64_t bytes, uint64_t largest_allocation) {
  if (bytes <= largest_allocation) return bytes;
  throw BadInput("{} need one block of {}, but the device's largest allocation is {}", what,
                 FormatBytes(bytes), FormatBytes(largest_allocation));
}

// Two versions of its buckets, and the gradients that wait for their siblings in the tree of sums,
// or for the norm.
uint64_t ServerBytes(const TrainingPlan& plan, int process) {
  const Topology& topology = plan.topology();
  const int number = process - topology.ServerProcess(0, 0);
  uint64_t held = 0;
  for (const Bucket& bucket : plan.buckets()) {
    if (number >= 0 && bucket.server == number % topology.servers_per_group()) {
      held += bucket.floats.size() * sizeof(float);
    }
  }
  if (!plan.rule()) return held;
  const int waiting = std::max(plan.active_per_group() / 2, plan.rule()->clips_norm() ? 1 : 0);
  return held * (2 * plan.slots() + waiting * topology.clients_per_server_group());
}

// Why the worker does not fit, or "".
std::string Misfit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                   Precision precision) {
  const DeviceInfo& device = choice.device;
  const uint64_t share =
      device.kind == "cpu" ? UsableMemory(choice.sharers) : device.memory_bytes / choice.sharers;
  // The rest is for the kernels' scratch, the driver and the libraries.
  const uint64_t usable = share / 10 * 9;
  try {
    const uint64_t need = ParameterBytes(plan, worker, device.largest_allocation) +
                          BatchBytes(plan, worker, device.largest_allocation, precision) +
                          (device.kind == "cpu" ? SnapshotBytes(plan, worker) : 0);
    if (need <= usable) return "";
    return fmt::format(
        "it needs {}, and {} of the device's {} can be used{}", FormatBytes(need),
        FormatBytes(usable), FormatBytes(device.memory_bytes),
        choice.sharers > 1 ? fmt::format(" by each of {} workers", choice.sharers) : "");
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

uint64_t ParameterBytes(const TrainingPlan& plan, int process, uint64_t largest_allocation) {
  uint64_t bytes = ServerBytes(plan, process);
  if (!plan.IsActive(process)) return bytes;
  const uint64_t gradients =
      plan.Has(kTrain) ? std::bit_width(plan.Passes(kTrain, process).size()) : 0;
  for (const auto& [group, floats] : plan.table().block_sizes()) {
    const bool own = group.holder == plan.OwnBlock(process);
    if (!own && group.holder != kServers) continue;
    const uint64_t values = floats * sizeof(float);
    bytes += own && !group.frozen ? Block("the parameters and their updater state",
                                          values * plan.slots(), largest_allocation)
                                  : Block("the parameters", values, largest_allocation);
    if (!group.frozen) bytes += values * gradients;
  }
  return bytes;
}

uint64_t BatchBytes(const TrainingPlan& plan, int process, uint64_t largest_allocation,
                    Precision precision) {
  uint64_t bytes = 0;
  std::set<const Net*> compiled;
  for (const Phase phase : plan.phases()) {
    for (const Pass& pass : plan.Passes(phase, process)) {
      if (!compiled.insert(pass.net).second) continue;
      bytes += Block("the inputs", pass.net->feed_bytes[pass.part], largest_allocation) +
               PlannedBytes(WorkerGraph(*pass.net, pass.part), largest_allocation, precision);
    }
  }
  return bytes;
}

void RequireFit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                Precision precision) {
  const std::string reason = Misfit(plan, worker, choice, precision);
  if (reason.empty()) return;

  // Bisects for the largest batch that fits; `fits` starts just below the least one possible.
  int64_t too_large = 0;
  for (const Phase phase : plan.phases()) too_large = std::max(too_large, plan.BatchSize(phase));
  const int64_t none = plan.topology().batch_shards - 1;
  int64_t fits = none;
  while (too_large - fits > 1) {
    const int64_t batch = (fits + too_large) / 2;
    const TrainingPlan smaller(plan.job(), {plan.task(), plan.topology(), nullptr, batch});
    (Misfit(smaller, worker, choice, precision).empty() ? fits : too_large) = batch;
  }
  throw BadInput("{}: the net does not fit {}: {}. {}", plan.job().source().path,
                 Describe(choice.device), reason,
                 fits == none
                     ? "No batch size would fit: make the net smaller, or split its large layers "
                       "over several workers with `partition_dim: 1`."
                     : fmt::format("A batch size of {} would fit, in every phase; or keep the "
                                   "training batch, and raise `cluster {{ batch_shards }}`.",
                                   fits));
}

}  // namespace lionet
