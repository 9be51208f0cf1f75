// Turns the workers' sums into the job's figures.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "comm/endpoint.h"
#include "launch/console.h"
#include "lionet/run.h"
#include "metrics/scorecard.h"
#include "store/workspace.h"
#include "train/training_plan.h"

namespace lionet {

// A report of all workers. One of training has only its line.
struct Evaluation {
  MetricsLine line;
  std::vector<Results> results{};
  std::vector<SampleResult> samples{};
  bool is_validation = false;  // For a test: whether its records also chose the weights.
};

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

  // What this message completes, once every active worker has sent its report. It passes over
  // messages of other kinds.
  std::optional<Evaluation> Add(const Message& message);

  // From worker 0's word on how far it is.
  Progress AddProgress(const wire::Report& report);

 private:
  struct Part {
    wire::Report report;
    std::string tally;
  };
  using Parts = std::map<int, Part>;  // By sender.

  std::vector<Figure> TrainingFigures(const Parts& parts, int64_t samples) const;
  Scorecard ScoreTallies(Phase phase, Parts parts) const;

  const TrainingPlan& plan_;
  std::map<int, std::string> tallies_;                // What has come of each sender's next one.
  std::map<std::pair<int, int64_t>, Parts> waiting_;  // By phase and step.
  wire::Report last_progress_;
  Progress progress_;
};

inline Metrics ToMetrics(const MetricsLine& line) {
  return {line.phase, line.step, line.samples, {line.values.begin(), line.values.end()}};
}

// "train  step 100  loss 0.5213  accuracy 0.8125  6480 samples/s".
std::string Describe(const MetricsLine& line);

}  // namespace lionet
