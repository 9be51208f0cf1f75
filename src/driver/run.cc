// The driver's side of training and testing.
#include "lionet/run.h"

#include <algorithm>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "data/dataset.h"
#include "driver/evaluation.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "driver/load_job.h"
#include "driver/resume.h"
#include "driver/supervisor.h"
#include "driver/workspace_setup.h"
#include "metrics/details.h"
#include "rules/rules.h"
#include "runtime/devices.h"
#include "train/worker/batches.h"

namespace lionet {
namespace {

void Announce(const TrainingPlan& plan, const Cluster& cluster) {
  const Topology& topology = plan.topology();
  for (const std::string& reason : cluster.ready(0).passed_over()) PrintLine("Not using " + reason);
  const Precision precision = cluster.WorkerPrecision();
  PrintLine(fmt::format("{} weights; {}, on {}{}", plan.table().WeightCount(), Describe(topology),
                        Join(cluster.WorkerDevices(), " and "),
                        precision == Precision::kFp32 ? "" : ", in " + PrecisionName(precision)));
  if (const double seconds = cluster.ready(0).compile_seconds(); seconds >= 1) {
    PrintLine(fmt::format("Compiled the kernels in {:.1f} s", seconds));
  }
  if (const int spares = topology.workers - static_cast<int>(plan.ActiveWorkers().size());
      spares > 0) {
    PrintLine(fmt::format("{} without work, as `batch_shards` cuts a batch into only {}",
                          Counted(spares, "spare worker"),
                          Counted(topology.batch_shards, "micro-batch")));
  }
}

void CheckOptions(const RunOptions& options) {
  if (options.resume && options.overwrite) throw BadInput("give --resume or --overwrite, not both");
  if (options.checkpoint && !options.resume) {
    throw BadInput(
        "--checkpoint goes with --resume; to start a new job from saved weights, use "
        "`checkpoint_path`");
  }
}

}  // namespace

TrainResult Train(const RunOptions& options) { return Train(options, {}); }

TrainResult Train(const RunOptions& options, Platform platform) {
  InitLogging();
  CheckOptions(options);
  LoadedJob loaded = LoadToTrain(options);
  const Job& job = loaded.job;
  std::optional<Saved>& saved = loaded.saved;
  if (!job.proto().has_train_steps()) {
    throw BadInput("{}: the job does not say how long to train; set `train_steps` or --steps",
                   job.source().path);
  }
  // A new workspace is made only once the job is known to be sound, so a faulty one leaves nothing.
  std::optional<Workspace> workspace;
  if (!CheckpointSteps(job.workspace()).empty()) workspace.emplace(job.workspace());
  const auto saved_number = [&](const char* key) -> std::optional<int> {
    return saved ? saved->Number(key) : std::nullopt;
  };
  const Topology topology =
      ChooseTopology(job, options, Task::kTrain, saved_number("batch_shards"));
  auto built = std::make_shared<TrainingPlan>(
      job, TrainingPlan::Options{Task::kTrain, topology, FileStatistics(job)});
  CheckRules(*built);
  if (!workspace) workspace.emplace(job.workspace());
  if (!options.resume && !options.overwrite) RefuseToOverwrite(*workspace);

  Supervisor supervisor(std::move(built), options, *workspace, saved_number("threads"),
                        std::move(platform));
  supervisor.Assemble();
  const TrainingPlan& plan = supervisor.plan();
  const Cluster& cluster = supervisor.cluster();
  const RunFacts facts{cluster.threads(0), cluster.ready(0).training_records(), Vocabulary(job),
                       cluster.ready(0).data_fingerprints().at(kTrain),
                       fmt::format("{}, on {}, in {}", Describe(plan.topology()),
                                   Join(cluster.WorkerDevices(), " and "),
                                   PrecisionName(cluster.WorkerPrecision()))};
  JobState state = saved ? RestoredState(plan, *saved) : FreshState(plan);
  if (saved) CompareWithSaved(plan, *saved, facts);
  PrepareWorkspace(*workspace, job, options, saved ? saved->step : -1);
  Announce(plan, cluster);
  if (saved)
    PrintLine(fmt::format("Resuming at step {} from {}", state.step, saved->path.string()));
  if (options.resume && !saved) {
    PrintLine(fmt::format("The workspace {} has no checkpoint to resume, so training starts afresh",
                          job.workspace().string()));
  }
  const auto resumed = saved ? std::optional(saved->checkpoint.metadata) : std::nullopt;
  saved.reset();
  return supervisor.Train(std::move(state), facts, resumed);
}

Metrics Test(const RunOptions& options, Weights weights) {
  return Test(options, TestData(), weights);
}

Metrics Test(const RunOptions& options, const TestData& data, Weights weights) {
  InitLogging();
  if (data.labels && data.inputs.empty()) throw BadInput("--labels goes with --input");
  const auto pick = weights == Weights::kNewest ? std::optional(Pick::kBest) : std::nullopt;
  const LoadedJob loaded = LoadToUse(options, pick, Task::kTest, data);
  const auto& [job, saved] = loaded;
  Tester tester(loaded, options);
  if (!saved && job.proto().checkpoint_path().empty()) {
    throw BadInput(
        "there are no weights to test: {}the job has no `checkpoint_path`",
        weights == Weights::kNewest
            ? fmt::format("the workspace {} has no checkpoint, no --checkpoint is given, and ",
                          job.workspace().string())
            : "");
  }
  OutputFiles outputs(tester.plan());
  Announce(tester.plan(), tester.Start());
  const Evaluation test = tester.Run(&outputs, false);
  std::ranges::for_each(DetailLines(test.results), PrintLine);
  if (test.is_validation) {
    PrintLine(
        "These samples also chose the weights, as their validation, so new data may do worse");
  }
  PrintLine(Describe(test.line));
  Metrics metrics = ToMetrics(test.line);
  metrics.details = DetailsJson(test.results);
  return metrics;
}

std::string ToJson(const Metrics& metrics) {
  return ToJson(MetricsLine{metrics.phase,
                            metrics.step,
                            metrics.samples,
                            {metrics.values.begin(), metrics.values.end()}});
}

}  // namespace lionet
