// Turns the workers' sums into the job's figures.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "comm/endpoint.h"
#include "launch/console.h"
#include "lionet/run.h"
#include "store/workspace.h"
#include "train/training_plan.h"

namespace lionet {

using Figure = std::pair<std::string, double>;

// The bytes between all processes, and a worker's mean wait, for each of `steps` steps; with
// several groups also the staleness, in updates. Nothing for a lone worker.
std::vector<Figure> TrafficFigures(const TrainingPlan& plan,
                                   const std::vector<wire::Traffic>& workers, int64_t steps);

// The numbers that the updater changes.
int64_t TrainableCount(const ParameterTable& table);
// The tokens of a training sample, padding included; 0 unless the job reads text.
int64_t TokensPerSample(const TrainingPlan& plan);

class Reports {
 public:
  explicit Reports(const TrainingPlan& plan) : plan_(plan) {}

  // The line that this report completes, once every active worker has sent its own.
  std::optional<MetricsLine> Add(const Message& message);

  // From worker 0's word on how far it is.
  Progress AddProgress(const wire::Report& report);

 private:
  const TrainingPlan& plan_;
  std::map<std::pair<int, int64_t>, std::map<int, wire::Report>> waiting_;  // (phase, step), rank
  wire::Report last_progress_;
  Progress progress_;
};

inline Metrics ToMetrics(const MetricsLine& line) {
  return {line.phase, line.step, line.samples, {line.values.begin(), line.values.end()}};
}

// "train  step 100  loss 0.5213  accuracy 0.8125  6480 samples/s".
std::string Describe(const MetricsLine& line);

}  // namespace lionet
