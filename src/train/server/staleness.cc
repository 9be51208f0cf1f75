#include "train/server/staleness.h"

#include <algorithm>

namespace lionet {
namespace {

// G, or 1 if the job wants no allowance.
int StaleGroups(const TrainingPlan& plan) {
  const bool allows = plan.rule() && plan.job().proto().updater().allow_for_staleness();
  return allows ? plan.topology().clients_per_server_group() : 1;
}

}  // namespace

bool AllowsForStaleness(const TrainingPlan& plan) { return StaleGroups(plan) > 1; }

float RateFactor(const TrainingPlan& plan, int64_t step) {
  constexpr int64_t kWarmupStepsAGroup = 50;
  const JobProto& job = plan.job().proto();
  const int groups = StaleGroups(plan);
  const int64_t warmup =
      std::min<int64_t>(kWarmupStepsAGroup * (groups - 1), (job.train_steps() - job.step()) / 2);
  const int64_t reached = std::max<int64_t>(0, step - job.step()) + 1;
  return (reached < warmup ? static_cast<float>(reached) / warmup : 1) / groups;
}

std::optional<Graph> LookAheadGraph(const TrainingPlan& plan, Range floats) {
  const auto staleness = static_cast<float>(StaleGroups(plan) - 1);
  if (staleness == 0) return std::nullopt;
  Graph graph;
  graph.scope.layer = "look-ahead";
  for (const auto& [parameter, shard, filled] : plan.shards().Within({kServers}, floats)) {
    const uint64_t offset = (filled.first - floats.first) * sizeof(float);
    const Value after = graph.AddInput({{filled.size()}}, {0, offset});
    Value ahead = after;
    if (parameter->rule == Parameter::Rule::kUpdater) {  // A running variance must stay above 0.
      ahead = after + (after - graph.AddInput({{filled.size()}}, {1, offset})) * staleness;
    }
    graph.AddOutput(parameter->conf->non_negative() ? Relu(ahead) : ahead, {1, offset});
  }
  return graph;
}

}  // namespace lionet
