#include "train/training_plan.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/passes.h"
#include "job/phases.h"
#include "train/buckets.h"
#include "train/exchange/exchange.h"
#include "train/weight_layout.h"

namespace lionet {

TrainingPlan::TrainingPlan(const Job& job, const Options& options)
    : job_(job),
      task_(options.task),
      topology_(options.topology),
      exchange_(ChooseExchange(*this)),
      table_(exchange_->holder()) {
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
  if (task_ == Task::kTrain || task_ == Task::kBench) {
    rule_.emplace(job, scales_loss()).Check(table_);
  }
  for (const Parameter& parameter : table_.parameters()) Initialize(job, parameter, {});
  shards_ = table_;
  std::vector<const Net*> nets;
  for (const auto& [phase, by_rows] : nets_) {
    for (const auto& [rows, net] : by_rows) nets.push_back(&net);
  }
  weight_layout_ = std::make_unique<WeightLayout>(
      table_, nets, topology_.narrow_weights ? topology_.product_type : DType::kFloat32);
  buckets_ = std::make_unique<Buckets>(*this);
}

TrainingPlan::~TrainingPlan() = default;

std::vector<std::string> TrainingPlan::SavedStates() const {
  if (!rule_) return {};
  std::vector<std::string> names = rule_->state_names();
  for (const std::string& name : exchange_->host_states()) names.push_back(name);
  return names;
}

// A copy of the net needs a micro-batch to train on. In a test, copies take whole batches in turn.
int TrainingPlan::active_per_group() const {
  const int per_copy = exchange_->workers_per_copy();
  const int copies = topology_.group_size() / per_copy;
  return per_copy * (task_ == Task::kTest ? copies : std::min(copies, topology_.batch_shards));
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

std::vector<Phase> TrainingPlan::phases() const {
  std::vector<Phase> phases;
  phases.reserve(batches_.size());
  for (const auto& entry : batches_) phases.push_back(entry.first);
  return phases;
}

// Micro-batches differ by a row at most, so two nets serve them all.
void TrainingPlan::BuildNets(Phase phase, const StatisticReader& read_statistic) {
  const auto net_of = [&](const std::vector<MicroBatch>& micro_batches) {
    const int64_t rows = micro_batches[0].rows;
    if (!nets_[phase].contains(rows)) {
      NetPlan plan{phase,          BatchSize(phase),
                   micro_batches,  exchange_->workers_per_copy(),
                   read_statistic, task_ == Task::kGenerate};
      plan.freezes = task_ == Task::kTest && job_.proto().frozen_format() != kFrozenFloat32;
      plan.scales_loss = scales_loss();
      nets_[phase].emplace(rows, BuildNet(job_, plan, table_));
    }
    return &nets_[phase].at(rows);
  };
  for (int rank = 0; rank < active_per_group(); ++rank) {
    passes_[phase].push_back(exchange_->Passes(phase, rank, net_of));
  }
}

std::vector<Pass> TrainingPlan::Passes(Phase phase, int worker) const {
  if (!IsActive(worker) || (phase != kTrain && topology_.GroupOf(worker) > 0)) return {};
  return passes_.at(phase)[topology_.RankInGroup(worker)];
}

void AddFlops(const Graph& graph, int worker, FlopsByLayer& flops) {
  for (const Node& node : graph.nodes) {
    const Op* op = node.As<Op>();
    if (op == nullptr || node.scope.worker != worker) continue;
    flops[node.scope.layer] += Flops(*op, graph.Types(node.inputs));
  }
}

FlopsByLayer StepFlops(const TrainingPlan& plan) {
  FlopsByLayer flops;
  for (int worker = 0; worker < plan.active_per_group(); ++worker) {
    for (const Pass& pass : plan.Passes(kTrain, worker)) {
      AddFlops(Prune(pass.net->graph), pass.part, flops);
    }
  }
  return flops;
}

Error Diverged(int64_t step, const std::string& what) {
  return RunFailed(
      "training has diverged: {} is NaN or infinite at step {}; lower the learning rate, or "
      "normalise the data",
      what, step);
}

}  // namespace lionet
