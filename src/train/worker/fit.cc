#include "train/worker/fit.h"

#include <algorithm>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "train/server/server.h"
#include "train/state/snapshots.h"
#include "train/worker/replica.h"

namespace lionet {
namespace {

// Why the worker does not fit, or "".
std::string Misfit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                   Precision precision) {
  const DeviceInfo& device = choice.device;
  const uint64_t share =
      device.kind == "cpu" ? UsableMemory(choice.sharers) : device.memory_bytes / choice.sharers;
  // The rest is for the kernels' scratch, the driver and the libraries.
  const uint64_t usable = share / 10 * 9;
  try {
    const auto [parameters, batch] =
        WorkerFootprint(plan, worker, device.largest_allocation, precision);
    const uint64_t need = parameters + batch + Server::DeviceBytes(plan, worker) +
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

Footprint WorkerFootprint(const TrainingPlan& plan, int process, uint64_t largest_allocation,
                          Precision precision) {
  if (!plan.IsActive(process)) return {};
  Device device = DryRunDevice(largest_allocation, precision);
  const Replica replica(plan, process, device);
  return {device.allocated_bytes() - replica.batch_bytes(), replica.batch_bytes()};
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
