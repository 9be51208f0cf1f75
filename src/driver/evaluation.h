// The driver's side of an evaluation: one pass of the workers over the validation or the test data.
#pragma once

#include <optional>

#include "driver/cluster.h"
#include "driver/load_job.h"
#include "driver/output_files.h"
#include "driver/reports.h"

namespace lionet {

// `outputs` may be null.
Evaluation Evaluate(Phase phase, const TrainingPlan& plan, Cluster& cluster, OutputFiles* outputs,
                    bool keep_samples = false);

// A model that was loaded for Task::kTest, on its processes.
class Tester {
 public:
  // Checks the job, and starts nothing yet.
  Tester(const LoadedJob& loaded, const RunOptions& options);

  const TrainingPlan& plan() const { return plan_; }
  const Cluster& Start();
  // After Start. It ends the processes.
  Evaluation Run(OutputFiles* outputs, bool keep_samples);

 private:
  const LoadedJob& loaded_;
  const RunOptions& options_;
  TrainingPlan plan_;
  std::optional<Cluster> cluster_;
};

// Whether a running job's validation and test read the same records.
bool ValidationIsTest(const TrainingPlan& plan, const Cluster& cluster);

// What a checkpoint records under `keep_best`, so that a later test can tell that it reads the
// records which chose the weights.
Metadata ValidationData(const TrainingPlan& plan, const Cluster& cluster);

}  // namespace lionet
