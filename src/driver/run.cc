// The driver's side of training and testing.
#include "lionet/run.h"

#include <algorithm>

#include "base/fail.h"
#include "base/logging.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "data/dataset.h"
#include "driver/cluster.h"
#include "driver/job_list.h"
#include "driver/origin.h"
#include "driver/output_files.h"
#include "driver/load_job.h"
#include "driver/plan.h"
#include "driver/reports.h"
#include "train/batches.h"

namespace lionet {
namespace {

void Announce(const Model& model, const Cluster& cluster) {
  const Topology& topology = model.topology();
  for (const std::string& reason : cluster.ready(0).passed_over()) Say("Not using " + reason);
  Say(fmt::format("{} weights; {}, on {}", model.table().WeightCount(), Describe(topology),
                  Join(cluster.WorkerDevices(), " and ")));
  if (const double seconds = cluster.ready(0).compile_seconds(); seconds >= 1) {
    Say(fmt::format("Compiled the kernels in {:.1f} s", seconds));
  }
  if (const int spares = topology.workers - static_cast<int>(model.ActiveWorkers().size());
      spares > 0) {
    Say(fmt::format("{} without work, as `batch_shards` cuts a batch into only {}",
                    Counted(spares, "spare worker"), Counted(topology.batch_shards, "piece")));
  }
}

// Runs the test phase, and prints its line.
MetricsLine RunTest(const Model& model, Cluster& cluster, OutputFiles& outputs) {
  Reports reports(model);
  std::optional<MetricsLine> line;
  cluster.Run(wire::Order::kTest, 0, [&](const Letter& letter) {
    if (letter.header.has_report()) line = reports.Add(letter);
    if (letter.header.has_rows()) outputs.Add(letter);
  });
  Say(Describe(line.value()));
  return line.value();
}

Metrics ToMetrics(const MetricsLine& line) {
  return {line.phase, line.step, line.samples, {line.values.begin(), line.values.end()}};
}

// Follows a job from its first step to its last checkpoint, and writes the workspace.
class Supervisor {
 public:
  Supervisor(const Model& model, Cluster& cluster, Workspace& workspace, OutputFiles& outputs,
             RunFacts facts)
      : model_(model),
        cluster_(cluster),
        workspace_(workspace),
        outputs_(outputs),
        facts_(std::move(facts)),
        reports_(model),
        collector_(model),
        listing_(model.job().proto().name(), workspace.root(), model.job().proto().train_steps()) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { ClearProgress(); }

  void Save(const JobState& state) {
    Checkpoint checkpoint = ToCheckpoint(model_, state);
    checkpoint.metadata = CheckpointMetadata(model_, state.step, facts_);
    WriteCheckpoint(workspace_.CheckpointPath(state.step), checkpoint);
    saved_step_ = state.step;
    Say("Saved " + workspace_.CheckpointPath(state.step).string());
  }

  // Returns the step at which it ended, which is earlier if a signal came.
  int64_t TrainUntil(int64_t end_step) {
    end_step_ = end_step;
    cluster_.OrderWorkers(wire::Order::kTrain, end_step);
    bool holding = false;
    while (done_ < std::ssize(model_.ActiveWorkers())) {
      if (StopSignals::Received() != 0 && !std::exchange(holding, true)) {
        Say("Stopping after this step, with a checkpoint; Ctrl-C again stops without one");
        cluster_.OrderWorkers(wire::Order::kHold);
      }
      Attend();
    }
    cluster_.OrderAll(wire::Order::kSave);
    while (saved_step_ < end_step_) Attend();
    return end_step_;
  }

 private:
  void Attend() {
    const std::optional<Letter> letter = cluster_.Poll();
    if (!letter) return;
    const wire::Header& header = letter->header;
    if (header.has_done()) ++done_;
    if (header.has_rows()) outputs_.Add(*letter);
    if (header.has_progress()) listing_.NoteStep(header.progress().step());
    if (header.has_held()) OnHeld(header.held().step());
    if (header.has_progress()) ShowProgress(reports_.AddProgress(header.progress()));
    if (header.has_state()) {
      if (const std::optional<JobState> state = collector_.Add(*letter)) OnState(*state);
    }
    if (header.has_report()) {
      if (const std::optional<MetricsLine> line = reports_.Add(*letter)) {
        workspace_.AppendMetrics(*line);
        Say(Describe(*line));
      }
    }
  }

  void OnState(const JobState& state) {
    Save(state);
    // The closing test is of the checkpoint itself, so workers whose values may differ get those.
    if (state.step == model_.job().proto().train_steps() && model_.WorkersDrift() &&
        model_.Has(kTest)) {
      BeginFrom(state, model_, cluster_);
    }
  }

  void OnHeld(int64_t step) {
    held_at_.push_back(step);
    if (held_at_.size() < model_.ActiveWorkers().size()) return;
    end_step_ = std::ranges::max(held_at_);
    cluster_.OrderWorkers(wire::Order::kStopAt, end_step_);
  }

  const Model& model_;
  Cluster& cluster_;
  Workspace& workspace_;
  OutputFiles& outputs_;
  RunFacts facts_;
  Reports reports_;
  StateCollector collector_;
  JobListing listing_;
  int64_t end_step_ = 0;
  int64_t saved_step_ = -1;
  int done_ = 0;
  std::vector<int64_t> held_at_;
};

void CheckStart(const Job& job, const RunOptions& options) {
  if (options.resume && options.overwrite) throw BadInput("give --resume or --overwrite, not both");
  if (options.checkpoint && !options.resume) {
    throw BadInput(
        "--checkpoint goes with --resume; to start a new job from saved weights, use "
        "`checkpoint_path`");
  }
  if (!job.proto().has_train_steps()) {
    throw BadInput("{}: the job does not say how long to train; set `train_steps` or --steps",
                   job.source().path);
  }
}

void RefuseToOverwrite(const Workspace& workspace) {
  const std::vector<int64_t> steps = workspace.CheckpointSteps();
  if (steps.empty()) return;
  throw BadInput(
      "the workspace {} holds a checkpoint of step {}; give --resume to go on from it, --overwrite "
      "to start again, or another --workspace",
      workspace.root().string(), steps.back());
}

// Only now, with the job, the data and the devices known to be sound, is anything removed.
void PrepareWorkspace(Workspace& workspace, const RunOptions& options, int64_t step) {
  if (options.overwrite) workspace.Clear();
  StartLog(workspace.LogDir() / "driver.log");
  if (const std::vector<int64_t> moved = workspace.RewindTo(step); !moved.empty()) {
    Say(fmt::format("Moved {} to {}", Counted(std::ssize(moved), "later checkpoint"),
                    workspace.SupersededDir().string()));
  }
}

}  // namespace

TrainResult Train(const RunOptions& options) {
  InitLogging();
  const Job job = LoadJob(options);
  CheckStart(job, options);
  // Built once before the workspace is made, so that a faulty job leaves nothing behind.
  std::optional<Model> built;
  const auto build = [&](std::optional<int> saved_shards) {
    const Topology topology = ChooseTopology(job, options, Task::kTrain, saved_shards);
    built.emplace(job, Model::Options{Task::kTrain, topology, FileStatistics(job)});
  };
  build(std::nullopt);
  Workspace workspace(job.workspace());
  if (!options.resume && !options.overwrite) RefuseToOverwrite(workspace);
  std::optional<Saved> saved = options.resume ? FindCheckpoint(job, options) : std::nullopt;
  if (saved) build(saved->Number("batch_shards"));
  const Model& model = built.value();

  OutputFiles outputs(model);
  Cluster cluster(model, options);
  const RunFacts facts{cluster.threads(0), cluster.ready(0).training_records(), Vocabulary(job)};
  Supervisor supervisor(model, cluster, workspace, outputs, facts);
  int64_t first_step = 0;
  {
    const JobState state = saved ? RestoredState(model, *saved) : FreshState(model);
    if (saved) CompareWithSaved(model, *saved, facts);
    PrepareWorkspace(workspace, options, saved ? saved->step : 0);
    workspace.WriteProcesses(cluster.Processes());
    BeginFrom(state, model, cluster, workspace.LogDir());
    Announce(model, cluster);
    if (saved) Say(fmt::format("Resuming at step {} from {}", state.step, saved->path.string()));
    if (!saved && CheckpointDue(model, state.step)) supervisor.Save(state);
    first_step = state.step;
    saved.reset();
  }

  const Stopwatch watch;
  const int64_t last_step = std::max<int64_t>(first_step, job.proto().train_steps());
  TrainResult result;
  result.step = supervisor.TrainUntil(last_step);
  result.checkpoint = workspace.CheckpointPath(result.step);
  result.signal = StopSignals::Received();
  Say(fmt::format("Trained {} in {:.1f} s", Counted(result.step - first_step, "step"),
                  watch.seconds()));
  if (result.signal == 0 && model.Has(kTest)) {
    const MetricsLine line = RunTest(model, cluster, outputs);
    workspace.AppendMetrics(line);
    result.test = ToMetrics(line);
  }
  cluster.Exit();
  return result;
}

Metrics Test(const RunOptions& options, Weights weights) {
  InitLogging();
  const Job job = LoadJob(options);
  const Model model(job,
                    {Task::kTest, ChooseTopology(job, options, Task::kTest), FileStatistics(job)});
  const std::optional<Saved> saved =
      weights == Weights::kNewest ? FindCheckpoint(job, options) : std::nullopt;
  if (!saved && job.proto().checkpoint_path().empty()) {
    throw BadInput(
        "there are no weights to test: {}the job has no `checkpoint_path`",
        weights == Weights::kNewest
            ? fmt::format("the workspace {} has no checkpoint, no --checkpoint is given, and ",
                          job.workspace().string())
            : "");
  }
  OutputFiles outputs(model);
  Cluster cluster(model, options);
  BeginFrom(saved ? RestoredState(model, *saved) : FreshState(model), model, cluster);
  Announce(model, cluster);
  const MetricsLine line = RunTest(model, cluster, outputs);
  cluster.Exit();
  return ToMetrics(line);
}

std::string ToJson(const Metrics& metrics) {
  return ToJson(MetricsLine{metrics.phase,
                            metrics.step,
                            metrics.samples,
                            {metrics.values.begin(), metrics.values.end()}});
}

}  // namespace lionet
