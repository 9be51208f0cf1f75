#include "train/exchange/exchange.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "train/exchange/reconciler.h"
#include "train/exchange/ways.h"
#include "train/server/staleness.h"

namespace lionet {

Pass Exchange::PassOf(Phase phase, int leaf, int leaves, const NetOf& net_of) const {
  const Range rows = Part(plan_.BatchSize(phase), leaves, leaf);
  return {net_of({{rows.size(), 0}}), 0, {rows.first}, leaf, leaves};
}

std::vector<Pass> Exchange::Passes(Phase phase, int rank, const NetOf& net_of) const {
  const int count = phase == kTrain ? plan_.topology().batch_shards
                                    : FewestMicroBatches(plan_.job(), plan_.BatchSize(phase));
  const Range own = phase == kTrain ? Part(count, plan_.active_per_group(), rank) : Range{0, count};
  std::vector<Pass> passes;
  for (auto leaf = static_cast<int>(own.first); leaf < own.end; ++leaf) {
    passes.push_back(PassOf(phase, leaf, count, net_of));
  }
  return passes;
}

std::unique_ptr<Reconciler> Exchange::ForBucket(const BucketCopy& /*copy*/) const {
  return nullptr;
}

std::unique_ptr<Exchange> ChooseExchange(const TrainingPlan& plan) {
  const Job& job = plan.job();
  const ClusterProto& cluster = job.proto().cluster();
  const Topology& topology = plan.topology();
  const bool splits = topology.group_size() > 1 && SplitsByFeature(job);
  if (splits && topology.worker_groups > 1) {
    throw BadInput(
        "{}: layers that are split by feature live on their workers, so they cannot be shared by "
        "several groups; set `nworker_groups: 1`, or `partition_dim: 0`",
        job.Where(cluster, "nworker_groups"));
  }
  if (cluster.has_local_sgd() && cluster.nworker_groups() == 1) {
    throw BadInput("{}: `local_sgd` needs `nworker_groups` above 1, one for each copy of the model",
                   job.Where(cluster, "local_sgd"));
  }
  if (cluster.shard_parameters() && (splits || topology.worker_groups > 1)) {
    throw BadInput("{}: `shard_parameters` is for one group of workers, without `partition_dim: 1`",
                   job.Where(cluster, "shard_parameters"));
  }
  if (plan.scales_loss() && topology.worker_groups > 1) {
    throw BadInput(
        "{}: in fp16 all workers must skip a step that overflows, and several groups do not wait "
        "for each other; use --precision bf16 or fp32, or `nworker_groups: 1`",
        job.Where(cluster, "nworker_groups"));
  }
  if (cluster.exchange() == kNccl && topology.workers > 1 && plan.task() != Task::kTest &&
      (plan.Bfloat16Wire() || topology.separate_servers > 0)) {
    throw BadInput(
        "{}: `exchange: kNccl` is for workers that host their servers, without a "
        "`wire_format`",
        job.Where(cluster, "exchange"));
  }
  if (topology.processes() == 1) return MakeInPlace(plan);
  if (cluster.shard_parameters()) return MakeSharded(plan);
  if (splits) return MakeFeatureSplit(plan);
  if (topology.server_groups == 1) return MakeParameterServer(plan);
  return cluster.has_local_sgd() ? MakeLocalSgd(plan) : MakeHogwild(plan);
}

bool EvaluatesOtherWeights(const TrainingPlan& plan) {
  const std::optional<UpdateRule>& rule = plan.rule();
  return rule && (rule->model_slot() > 0 || AllowsForStaleness(plan));
}

int FewestMicroBatches(const Job& job, int64_t batch) {
  const JobProto& conf = job.proto();
  return conf.has_micro_batch() ? static_cast<int>(CeilDiv(batch, int64_t{conf.micro_batch()})) : 1;
}

int ServerGroups(const Job& job) {
  const ClusterProto& cluster = job.proto().cluster();
  return cluster.has_local_sgd() ? cluster.nworker_groups() : cluster.nserver_groups();
}

// Groups, and a split by feature, are part of what the job computes.
int WorkersFor(const TrainingPlan& plan, int capacity) {
  const Topology& topology = plan.topology();
  const bool fixed = topology.worker_groups > 1 || SplitsByFeature(plan.job());
  if (fixed && capacity > 0) return topology.workers;
  return std::min(capacity, std::max(topology.batch_shards, topology.workers));
}

}  // namespace lionet
