#include "train/worker/fit.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/arithmetic.h"
#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "job/findings.h"
#include "net/rounds.h"
#include "train/exchange/exchange.h"
#include "train/server/server_memory.h"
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
    const auto [parameters, batch] = WorkerFootprint(plan, worker, device, precision);
    const uint64_t need = parameters + batch + ServerBytes(plan, worker) +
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

using FitTest = std::function<bool(const TrainingPlan&)>;

int64_t LargestBatch(const TrainingPlan& plan) {
  int64_t largest = 0;
  for (const Phase phase : plan.phases()) largest = std::max(largest, plan.BatchSize(phase));
  return largest;
}

// Whether the job would fit with these settings merged over its own.
bool FitsWith(const TrainingPlan& plan, const JobProto& patch, const FitTest& fits) {
  try {
    const Job job = WithFindings(plan.job(), patch);
    Topology topology = plan.topology();
    if (plan.Has(kTrain)) {
      topology.batch_shards =
          std::max(topology.batch_shards, FewestMicroBatches(job, plan.BatchSize(kTrain)));
    }
    return fits(TrainingPlan(job, {plan.task(), topology}));
  } catch (const Error&) {  // Such as for a net that needs its whole batch at once.
    return false;
  }
}

// It halves, and does not bisect, as each doubling of the micro-batches costs one more copy of the
// gradient, so that a smaller one need not take less.
std::optional<int> MicroBatchThatFits(const TrainingPlan& plan, JobProto patch,
                                      const FitTest& fits) {
  int64_t rows = LargestBatch(plan);
  if (const JobProto& job = plan.job().proto(); job.has_micro_batch()) {
    rows = std::min<int64_t>(rows, job.micro_batch());
  }
  while (rows > 1) {
    rows = CeilDiv(rows, int64_t{2});
    patch.set_micro_batch(static_cast<int>(rows));
    if (FitsWith(plan, patch, fits)) return patch.micro_batch();
  }
  return std::nullopt;
}

std::optional<int64_t> BatchThatFits(const TrainingPlan& plan, const FitTest& fits) {
  // Bisects; `fitting` starts just below the least batch possible.
  const int64_t none = plan.topology().batch_shards - 1;
  int64_t fitting = none;
  for (int64_t too_large = LargestBatch(plan); too_large - fitting > 1;) {
    const int64_t batch = (fitting + too_large) / 2;
    const TrainingPlan smaller(plan.job(), {plan.task(), plan.topology(), nullptr, batch});
    (fits(smaller) ? fitting : too_large) = batch;
  }
  return fitting == none ? std::nullopt : std::optional(fitting);
}

std::string Advice(const TrainingPlan& plan, const FitTest& fits) {
  const JobProto& job = plan.job().proto();
  const auto option = [&](int rows) {
    return fmt::format("--micro-batch {}{}", rows,
                       job.cluster().has_batch_shards() ? " in place of `batch_shards`" : "");
  };
  std::vector<std::string> ways;
  if (const std::optional<int> rows = MicroBatchThatFits(plan, {}, fits)) {
    ways.push_back(option(*rows));
  }
  // Each further setting costs speed, so they are tried alone before they are tried together.
  std::vector<std::pair<std::string, JobProto>> settings;
  if (plan.Has(kTrain) && !job.recompute() && HasRounds(plan.job())) {
    settings.emplace_back("`recompute: true`", JobProto()).second.set_recompute(true);
  }
  const bool may_shard = plan.topology().workers > 1 && !plan.exchange().shards_parameters();
  if (may_shard) {
    JobProto patch;
    patch.mutable_cluster()->set_shard_parameters(true);
    settings.emplace_back("the cluster's `shard_parameters: true`", patch);
  }
  const auto offer = [&](const std::string& text, const JobProto& patch) {
    if (FitsWith(plan, patch, fits)) return ways.push_back(text);
    if (const std::optional<int> rows = MicroBatchThatFits(plan, patch, fits)) {
      ways.push_back(text + " and " + option(*rows));
    }
  };
  for (const auto& [text, patch] : settings) offer(text, patch);
  if (ways.empty() && settings.size() > 1) {
    settings[0].second.MergeFrom(settings[1].second);
    offer(settings[0].first + " and " + settings[1].first, settings[0].second);
  }
  std::string advice =
      ways.empty() ? ""
                   : fmt::format("The same batch would fit with {}.", Join(ways, ", or with "));
  if (const std::optional<int64_t> batch = BatchThatFits(plan, fits)) {
    advice += fmt::format("{}A batch size of {} would fit, in every phase.",
                          advice.empty() ? "" : " ", *batch);
  }
  if (!advice.empty()) return advice;
  const bool holds_wide_base =
      job.frozen_format() != kFrozenFourBit &&
      std::ranges::any_of(plan.table().block_sizes(),
                          [](const auto& entry) { return entry.first.frozen; });
  return fmt::format(
      "No batch size would fit: {}make the net smaller, or spread it over more workers with the "
      "cluster's `shard_parameters: true`.",
      holds_wide_base ? "set a narrower `frozen_format`, " : "");
}

}  // namespace

Footprint WorkerFootprint(const TrainingPlan& plan, int process, const DeviceInfo& real,
                          Precision precision) {
  if (!plan.IsActive(process)) return {};
  Device device = DryRunDevice(real, precision);
  const Replica replica(plan, process, device);
  return {device.allocated_bytes() - replica.batch_bytes(), replica.batch_bytes()};
}

void RequireFit(const TrainingPlan& plan, int worker, const DeviceChoice& choice,
                Precision precision) {
  const std::string reason = Misfit(plan, worker, choice, precision);
  if (reason.empty()) return;
  const auto fits = [&](const TrainingPlan& other) {
    return Misfit(other, worker, choice, precision).empty();
  };
  throw BadInput("{}: the net does not fit {}: {}. {}", plan.job().source().path,
                 Describe(choice.device), reason, Advice(plan, fits));
}

}  // namespace lionet
