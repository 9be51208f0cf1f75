// A job laid out over its processes. The driver and every process derive the same TrainingPlan from
// the same job, so only numbers ever travel between them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lionet/error.h"
#include "net/net.h"
#include "net/update_graph.h"
#include "train/topology.h"

namespace lionet {

class Buckets;
class Exchange;
class WeightLayout;

enum class Task { kTrain, kTest, kBench, kGenerate };

// One run of a net's program on one worker.
struct Pass {
  const Net* net = nullptr;
  int part = 0;                     // Whose nodes, feeds and metrics in the net are this worker's.
  std::vector<int64_t> first_rows;  // Where each of the net's micro-batches starts in the batch.
  // Its gradient is number `leaf` among the `leaves` that one tree of sums adds up.
  int leaf = 0;
  int leaves = 1;
};

class TrainingPlan {
 public:
  struct Options {
    Task task = Task::kTrain;
    Topology topology;
    StatisticReader read_statistic = nullptr;
    std::optional<int64_t> batch = std::nullopt;  // In place of the job's, in every phase.
  };

  // Builds every net that the task runs, and throws on whatever is wrong with them.
  TrainingPlan(const Job& job, const Options& options);
  TrainingPlan(const TrainingPlan&) = delete;
  TrainingPlan& operator=(const TrainingPlan&) = delete;
  ~TrainingPlan();

  const Job& job() const { return job_; }
  Task task() const { return task_; }
  const Topology& topology() const { return topology_; }
  const Exchange& exchange() const { return *exchange_; }
  const ParameterTable& table() const { return table_; }
  const ShardIndex& shards() const { return shards_; }
  // Absent in a test, and in generating text.
  const std::optional<UpdateRule>& rule() const { return rule_; }
  // Whether training multiplies the loss by a factor, as float16's narrow range needs.
  bool scales_loss() const {
    return topology_.product_type == DType::kFloat16 &&
           (task_ == Task::kTrain || task_ == Task::kBench);
  }
  // The parameters, and each of the updater's states.
  int slots() const { return 1 + (rule_ ? static_cast<int>(rule_->state_names().size()) : 0); }
  // The names of the slots that a checkpoint has after the parameters: the updater's states, and
  // then the exchange's.
  std::vector<std::string> SavedStates() const;
  // How a worker holds the servers' parameters, and how those are cut for travelling.
  const WeightLayout& weight_layout() const { return *weight_layout_; }
  const Buckets& buckets() const { return *buckets_; }

  // How many workers of each group have work. The others are spares, which only host a server.
  int active_per_group() const;
  bool IsActive(int process) const;
  std::vector<int> ActiveWorkers() const;
  bool Bfloat16Wire() const { return job_.proto().cluster().wire_format() == kWireBfloat16; }

  std::vector<Phase> phases() const;
  bool Has(Phase phase) const { return batches_.contains(phase); }
  int64_t BatchSize(Phase phase) const { return batches_.at(phase); }
  // What a worker runs, in order, for a training step or for an evaluation batch of its own.
  // Only the first group evaluates.
  std::vector<Pass> Passes(Phase phase, int worker) const;
  // Any of the phase's nets, for what they have in common: inputs, metrics and layers.
  const Net& AnyNet(Phase phase) const { return nets_.at(phase).begin()->second; }

 private:
  void BuildNets(Phase phase, const StatisticReader& read_statistic);

  const Job& job_;
  Task task_;
  Topology topology_;
  std::unique_ptr<const Exchange> exchange_;
  ParameterTable table_;
  ShardIndex shards_;
  std::optional<UpdateRule> rule_;
  std::map<Phase, int64_t> batches_;
  std::map<Phase, std::map<int64_t, Net>> nets_;  // By the rows of their first micro-batch.
  std::map<Phase, std::vector<std::vector<Pass>>> passes_;  // By a worker's rank in its group.
  std::unique_ptr<const WeightLayout> weight_layout_;
  std::unique_ptr<const Buckets> buckets_;
};

// The arithmetic of products, convolutions and attention.
using FlopsByLayer = std::map<std::string, int64_t>;
// Adds that of one worker's nodes.
void AddFlops(const Graph& graph, int worker, FlopsByLayer& flops);
// That of one training step, forward and backward, over the workers of a group.
FlopsByLayer StepFlops(const TrainingPlan& plan);

// Whether an event with these settings happens at `step`.
inline bool IsDue(int64_t step, int64_t frequency, int64_t after) {
  return frequency > 0 && step >= after && (step - after) % frequency == 0;
}

// Apart from the last checkpoint, which the driver asks for.
inline bool CheckpointDue(const TrainingPlan& plan, int64_t step) {
  const JobProto& job = plan.job().proto();
  return plan.task() == Task::kTrain && step < job.train_steps() &&
         IsDue(step, job.checkpoint_freq(), job.checkpoint_after());
}

// Whether the driver wants the state of `step` in case its validation is the best.
inline bool BestAtStake(const TrainingPlan& plan, int64_t step) {
  const JobProto& job = plan.job().proto();
  return plan.task() == Task::kTrain && job.has_keep_best() && step < job.train_steps() &&
         IsDue(step, job.validate_freq(), job.validate_after());
}

inline bool StateDue(const TrainingPlan& plan, int64_t step) {
  return CheckpointDue(plan, step) || BestAtStake(plan, step);
}

// `what` is the thing that is NaN or infinite.
Error Diverged(int64_t step, const std::string& what);

}  // namespace lionet
