// Runs one phase of a job's net in this process, with its parameters and results in reach.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/executable.h"
#include "train/worker/batches.h"

namespace lionet {

// The job of this text, named "test.conf". Without an updater of its own it gets plain SGD.
Job TestJob(const std::string& text);

struct NetRunnerOptions {
  std::string device = "cpu";
  Phase phase = kTrain;
  // Whether inputs are read from the job's files. If not, they are random, as in a benchmark.
  bool files = false;
  int batch_shards = 1;
};

// Parameters and gradients are whole, and in the order in which checkpoints hold them.
class NetRunner {
 public:
  // The parameters start as the job says.
  explicit NetRunner(const std::string& job_text, const NetRunnerOptions& options = {});

  const TrainingPlan& plan() const { return plan_; }
  const Net& net() const { return *passes_[0].net; }
  const Parameter& parameter(const std::string& name) const;

  void Set(const std::string& name, const std::vector<float>& values);
  std::vector<float> Get(const std::string& name) const;

  // Runs one micro-batch of `step`. It updates nothing. What follows is of the last run.
  void Run(int64_t step = 0, int micro_batch = 0);
  // The sum of the terms of Net::objective, and of their magnitudes.
  struct Objective {
    double sum = 0;
    double magnitude = 0;
  };
  Objective objective() const;
  std::vector<float> Gradient(const std::string& name) const;
  // Each number that the layers gave under this name.
  std::vector<float> Metric(const std::string& name) const;

 private:
  struct Compiled {
    Executable executable;
    Action run;
  };

  Compiled Compile(const Net& net);
  std::vector<float> Whole(const std::string& name, Buffer block) const;

  Job job_;
  Phase phase_;
  TrainingPlan plan_;
  Batches batches_;
  std::vector<Pass> passes_;
  Device device_;
  Buffer values_;
  Buffer frozen_;
  Buffer gradients_;
  std::map<const Net*, Compiled> compiled_;
  const Net* last_ = nullptr;
};

}  // namespace lionet
