#include "train/training_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "comm/endpoint.h"
#include "job/phases.h"
#include "runtime/backend.h"

namespace lionet {

TrainingPlan::TrainingPlan(const Job& job, const Options& options)
    : job_(job),
      task_(options.task),
      topology_(options.topology),
      partitioned_(topology_.group_size() > 1 && SplitsByFeature(job)),
      all_reduces_(job.proto().cluster().exchange() == kNccl && topology_.workers > 1 &&
                   task_ != Task::kTest),
      // A lone worker keeps the parameters itself, so that nothing is copied or sent.
      table_(topology_.processes() == 1 || all_reduces_ ? 0 : kServers) {
  CheckTopology();
  for (const Phase phase : {kTrain, kVal, kTest}) {
    const bool runs = phase == kTrain
                          ? task_ != Task::kTest
                          : (task_ == Task::kTrain || (task_ == Task::kTest && phase == kTest)) &&
                                EvaluationSteps(job, phase).has_value();
    if (!runs) continue;
    batches_[phase] = options.batch.value_or(PhaseBatchSize(job, phase));
    BuildNets(phase, options.read_statistic);
  }
  if (task_ == Task::kTest && !Has(kTest)) {
    throw BadInput(
        "{}: the job has no test phase; give it an input layer with `include: kTest`, or name "
        "labelled data as --input",
        job.source().path);
  }
  if (task_ == Task::kTrain || task_ == Task::kBench) rule_.emplace(job);
  for (const Parameter& parameter : table_.parameters()) Initialize(job, parameter, {});
  CutBuckets();
}

void TrainingPlan::CheckTopology() const {
  const ClusterProto& cluster = job_.proto().cluster();
  if (partitioned_ && topology_.worker_groups > 1) {
    throw BadInput(
        "{}: layers that are split by feature live on their workers, so they cannot be shared by "
        "several groups; set `nworker_groups: 1`, or `partition_dim: 0`",
        job_.Where(cluster, "nworker_groups"));
  }
  if (cluster.has_local_sgd() && cluster.nworker_groups() == 1) {
    throw BadInput("{}: `local_sgd` needs `nworker_groups` above 1, one for each copy of the model",
                   job_.Where(cluster, "local_sgd"));
  }
  if (all_reduces_ && (partitioned_ || topology_.worker_groups > 1 || Bfloat16Wire() ||
                       topology_.separate_servers > 0 || active_per_group() < topology_.workers)) {
    throw BadInput(
        "{}: `exchange: kNccl` is for one group of workers that each have a micro-batch, in "
        "float32, without servers or `partition_dim: 1`",
        job_.Where(cluster, "exchange"));
  }
}

int TrainingPlan::active_per_group() const {
  const int size = topology_.group_size();
  return partitioned_ || task_ == Task::kTest ? size : std::min(size, topology_.batch_shards);
}

bool TrainingPlan::IsActive(int process) const {
  return process < topology_.workers && topology_.RankInGroup(process) < active_per_group();
}

std::vector<int> TrainingPlan::ActiveWorkers() const {
  std::vector<int> workers;
  for (int worker = 0; worker < topology_.workers; ++worker) {
    if (IsActive(worker)) workers.push_back(worker);
  }
  return workers;
}

bool TrainingPlan::WorkersDrift() const { return topology_.worker_groups > 1 || Bfloat16Wire(); }

std::vector<Phase> TrainingPlan::phases() const {
  std::vector<Phase> phases;
  phases.reserve(batches_.size());
  for (const auto& entry : batches_) phases.push_back(entry.first);
  return phases;
}

// Unless they are partitioned, workers evaluate whole batches, in turn.
int64_t TrainingPlan::MicroBatchCount(Phase phase) const {
  if (phase == kTrain) return topology_.batch_shards;
  return partitioned_ ? std::min<int64_t>(topology_.workers, BatchSize(phase)) : 1;
}

void TrainingPlan::BuildNets(Phase phase, const StatisticReader& read_statistic) {
  const int64_t batch = BatchSize(phase);
  const int64_t micro_batches = MicroBatchCount(phase);
  NetPlan plan{phase, batch, {}, 1, read_statistic, task_ == Task::kGenerate};
  if (partitioned_) {
    plan.workers = topology_.workers;
    for (int worker = 0; worker < plan.workers; ++worker) {
      const Range own = Part(micro_batches, plan.workers, worker);
      for (int64_t i = own.first; i < own.end; ++i) {
        plan.micro_batches.push_back({Part(batch, micro_batches, i).size(), worker});
      }
    }
    nets_[phase].emplace(batch, BuildNet(job_, plan, table_));
    return;
  }
  // Micro-batches differ by a row at most, so two programs serve them all.
  for (const int64_t rows : {CeilDiv(batch, micro_batches), batch / micro_batches}) {
    plan.micro_batches = {{rows, 0}};
    if (!nets_[phase].contains(rows)) nets_[phase].emplace(rows, BuildNet(job_, plan, table_));
  }
}

std::vector<Pass> TrainingPlan::Passes(Phase phase, int worker) const {
  if (!IsActive(worker) || (phase != kTrain && topology_.GroupOf(worker) > 0)) return {};
  const int64_t batch = BatchSize(phase);
  const int64_t micro_batches = MicroBatchCount(phase);
  if (partitioned_) {
    Pass pass{&AnyNet(phase), worker, {}, worker};
    for (int64_t i = 0; i < micro_batches; ++i)
      pass.first_rows.push_back(Part(batch, micro_batches, i).first);
    return {pass};
  }
  const Range own = phase == kTrain
                        ? Part(micro_batches, active_per_group(), topology_.RankInGroup(worker))
                        : Range{0, 1};
  std::vector<Pass> passes;
  for (int64_t i = own.first; i < own.end; ++i) {
    const Range rows = Part(batch, micro_batches, i);
    passes.push_back({&nets_.at(phase).at(rows.size()), 0, {rows.first}, static_cast<int>(i)});
  }
  return passes;
}

// Equal buckets, dealt in turn, give every server the same bytes and a part of every large layer.
// Under a clipped norm the cuts are part of the arithmetic, so there they follow from the size
// alone.
void TrainingPlan::CutBuckets() {
  constexpr int kNormCuts = 8;
  const bool clips = rule_ && rule_->clips_norm();
  const int servers = topology_.servers_per_group();
  for (const auto& [group, size] : table_.block_sizes()) {
    if (group.frozen) continue;
    const int64_t frames = CeilDiv(size, kFrameFloats);
    const int64_t count = std::min(
        clips ? std::max<int64_t>(frames, kNormCuts) : RoundUp(frames, topology_.servers()),
        size / kGrain);
    for (int i = 0; i < count; ++i) {
      const Range grains = Part(size / kGrain, count, i);
      const Range floats{grains.first * kGrain, grains.end * kGrain};
      if (clips) norm_parts_.push_back({group.holder, floats});
      if (group.holder != kServers) continue;
      buckets_.push_back({floats, i % servers, i / servers % topology_.server_groups});
    }
  }
}

Error Diverged(int64_t step, const std::string& what) {
  return RunFailed(
      "training has diverged: {} is NaN or infinite at step {}; lower the learning rate, or "
      "normalise the data",
      what, step);
}

}  // namespace lionet
