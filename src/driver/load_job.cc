#include "driver/load_job.h"

#include "base/plugins.h"
#include "data/survey.h"
#include "driver/origin.h"
#include "job/phases.h"
#include "launch/console.h"

namespace lionet {

Job LoadJob(const RunOptions& options, Task task) {
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  JobSource source = ReadJobFile(options.job);
  source.patches = options.set;
  source.steps = options.steps;
  source.batch = options.batch;
  source.workspace = options.workspace;
  const Job job(std::move(source));

  SurveyPlan plan{.phases = {}, .only_shapes = task == Task::kBench, .say = Say};
  if (task == Task::kTrain || task == Task::kBench) {
    plan.phases.push_back(kTrain);
  } else {
    plan.trained = [&] { return TrainedJob(job, options); };
  }
  if (task == Task::kTrain && EvaluationSteps(job, kVal)) plan.phases.push_back(kVal);
  if ((task == Task::kTrain || task == Task::kTest) && EvaluationSteps(job, kTest)) {
    plan.phases.push_back(kTest);
  }
  return task == Task::kTrain ? WithEpochsAsSteps(Surveyed(job, plan)) : Surveyed(job, plan);
}

}  // namespace lionet
