#include "train/worker/fit.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/program.h"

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
    const uint64_t need = WorkerMemory(plan, worker, device.largest_allocation, precision).total();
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

MemoryNeed WorkerMemory(const TrainingPlan& plan, int worker, uint64_t largest_allocation,
                        Precision precision) {
  const auto block = [&](const char* what, uint64_t bytes) {
    if (bytes <= largest_allocation) return bytes;
    throw BadInput("{} need one block of {}, but the device's largest allocation is {}", what,
                   FormatBytes(bytes), FormatBytes(largest_allocation));
  };
  const uint64_t shared = plan.table().BlockSize(kServers) * sizeof(float);
  const uint64_t own = plan.table().BlockSize(plan.OwnBlock(worker)) * sizeof(float);
  MemoryNeed need;
  need.parameter_bytes = block("the parameters", shared) +
                         block("the parameters and their updater state", own * plan.slots());
  if (plan.topology().separate_servers == 0) {
    // Two versions of its buckets, and room for the other workers' gradients of them.
    need.parameter_bytes +=
        2 * shared * plan.slots() / plan.topology().servers_per_group() + shared / 2;
  }
  for (const Phase phase : plan.phases()) {
    const std::vector<Pass> passes = plan.Passes(phase, worker);
    if (phase == kTrain) need.parameter_bytes += (shared + own) * std::bit_width(passes.size());
    std::set<const Net*> compiled;
    for (const Pass& pass : passes) {
      if (!compiled.insert(pass.net).second) continue;
      need.batch_bytes +=
          block("the inputs", pass.net->feed_bytes[pass.part]) +
          PlannedBytes(WorkerGraph(*pass.net, pass.part), largest_allocation, precision);
    }
  }
  return need;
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
