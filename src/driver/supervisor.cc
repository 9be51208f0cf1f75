#include "driver/supervisor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "driver/best_checkpoint.h"
#include "driver/evaluation.h"
#include "driver/launch_options.h"
#include "driver/weights.h"
#include "train/worker/batches.h"
#include "train/worker/reporter.h"

namespace lionet {
namespace {

using Kind = Checkpointer::Kind;

// How soon the loss of the workspace is noticed while nothing is written to it.
constexpr double kWorkspaceSeconds = 0.25;

// Whether the job schedules a state strictly between the two steps.
bool StateDueBetween(const TrainingPlan& plan, int64_t after, int64_t before) {
  const JobProto& job = plan.job().proto();
  const auto due = [&](int64_t frequency, int64_t first) {
    if (frequency <= 0) return false;
    const int64_t next = first + RoundUp(std::max<int64_t>(0, after + 1 - first), frequency);
    return next < before && StateDue(plan, next);
  };
  return due(job.checkpoint_freq(), job.checkpoint_after()) ||
         due(job.validate_freq(), job.validate_after());
}

JobState FrozenPart(JobState state, const TrainingPlan& plan) {
  for (const auto& [name, parameter, slot] : StateTensors(plan)) {
    if (!parameter->shards[0].group.frozen) state.tensors.erase(name);
  }
  return state;
}

}  // namespace

Supervisor::Supervisor(std::shared_ptr<const TrainingPlan> plan, const RunOptions& options,
                       Workspace& workspace, std::optional<int> saved_threads, Platform platform)
    : plan_(std::move(plan)),
      workspace_(workspace),
      outputs_(*plan_),
      cluster_(*plan_, options, saved_threads, std::move(platform)),
      listing_(plan_->job().proto().name(), workspace.root(), plan_->job().proto().train_steps()),
      restarts_(plan_->job().proto().cluster().recovery().forget_seconds()),
      dashboard_(workspace.root()),
      callback_(options.on_metrics),
      named_checkpoint_(options.checkpoint ? plan_->job().ResolveInput(*options.checkpoint) : "") {}

Supervisor::~Supervisor() {
  ClearProgress();
  FlushConsole();
}

int64_t Supervisor::last_step() const {
  return stop_step_.value_or(std::max<int64_t>(first_step_, plan_->job().proto().train_steps()));
}

void Supervisor::CountFailure(const Disruption& disruption) {
  const int limit = plan_->job().proto().cluster().recovery().max_restarts();
  const int failures = restarts_.Count(disruption.culprit());
  const std::string when =
      checkpointer_ ? fmt::format("near step {}", known_step_) : "at the start";
  if (failures > limit) {
    throw RunFailed("{} ({}{})", disruption.what(), when,
                    limit > 0 ? fmt::format(", after {}", Counted(limit, "restart")) : "");
  }
  PrintLine(fmt::format("Recovering {}: {}", when, disruption.what()));
  if (!since_failure_) since_failure_.emplace();
}

void Supervisor::AssignHosts() {
  cluster_.AwaitCapacity();
  Topology topology = plan_->topology();
  topology.workers = cluster_.FittingWorkers();
  std::shared_ptr<const TrainingPlan> next = plan_;
  if (topology.workers != plan_->topology().workers) {
    const Job& job = plan_->job();
    next = std::make_shared<TrainingPlan>(
        job, TrainingPlan::Options{Task::kTrain, topology, FileStatistics(job)});
    PrintLine("Going on with " + Describe(topology));
  }
  cluster_.AssignHosts(*next);
  now_.reset();
  plan_ = std::move(next);
}

// An error of a process's own is unlikely to pass at the start, and is best heard at once.
void Supervisor::Assemble() {
  for (;; cluster_.Halt()) {
    try {
      if (cluster_.NeedsAssignment()) AssignHosts();
      cluster_.Assemble();
      since_failure_.reset();
      return;
    } catch (const Disruption& disruption) {
      if (disruption.reported()) throw;
      CountFailure(disruption);
    }
  }
}

TrainResult Supervisor::Train(JobState first, RunFacts facts,
                              const std::optional<Metadata>& resumed) {
  first_step_ = known_step_ = first.step;
  if (const JobProto& job = plan_->job().proto(); job.has_early_stopping()) {
    early_stopping_.emplace(job, resumed.value_or(Metadata()));
  }
  validation_data_ = ValidationData(*plan_, cluster_);
  validation_is_test_ = ValidationIsTest(*plan_, cluster_);
  if (resumed) {
    outputs_.ResumeFrom(std::filesystem::is_regular_file(StateFileOf(named_checkpoint_))
                            ? named_checkpoint_
                            : workspace_.CheckpointPath(first_step_));
  }
  checkpointer_.emplace(workspace_, cluster_, plan_, std::move(facts), std::move(first),
                        Settle(first_step_, first_step_));
  if (!resumed && CheckpointDue(*plan_, first_step_)) checkpointer_->Write(Kind::kLasting);
  dashboard_.Begin(resumed ? std::optional(first_step_) : std::nullopt);
  workspace_.Watch([this] { OnWorkspaceRestored(); });
  workspace_.WriteProcesses(cluster_.Processes());
  cluster_.OnStart([this] { ListProcesses(); });
  since_start_ = {};
  return callback_.DeliverDuring([this] { return Supervise(); });
}

TrainResult Supervisor::Supervise() {
  try {
    for (;;) {
      try {
        return Attempt();
      } catch (const Disruption& disruption) {
        CountFailure(disruption);
      }
    }
  } catch (const Interrupted&) {
    if (StopSignals::Insistent()) throw;
    GatherGoodSteps();
    SaveNewest();
    cluster_.Abandon();
    return Conclude();
  } catch (const Divergence& divergence) {
    SaveGoodSteps(divergence.news().step());
    Diagnose(divergence);
  } catch (...) {
    SaveGoodSteps();
    throw;
  }
}

TrainResult Supervisor::Attempt() {
  if (checkpointer_->BestNeedsValidation()) ValidateBest();
  do {
    TrainFrom(OpenGeneration());
  } while (StopSignals::Received() == 0 && checkpointer_->newest_step() < last_step());
  SaveNewest();
  const TrainResult result = Conclude();
  // Workers that still wait for a verdict would not hear the order.
  now_->stopped_early ? cluster_.Abandon() : cluster_.Exit();
  return result;
}

// The state is loaded as that of the first step, so that no recovery takes it for a newer one.
void Supervisor::ValidateBest() {
  checkpointer_->SetBestValidation(std::nullopt);
  const std::filesystem::path path = workspace_.BestCheckpointPath();
  JobState state{first_step_};
  try {
    state.tensors =
        FindWeights(plan_->job(), OpenCheckpoint(path), ParameterTensors(plan_->table()));
  } catch (const Error&) {  // It is of another net, and will be set aside.
    return;
  }
  PrintLine(fmt::format("Validating {}, whose figures are not on record", path.string()));
  begun_ = true;
  BeginFrom(state, *plan_, cluster_);
  checkpointer_->SetBestValidation(Evaluate(kVal, *plan_, cluster_, nullptr).line);
}

// The state that the processes hold will do, unless a state that the job schedules, or an output
// layer's rows, have been lost on their way.
int64_t Supervisor::StepToBeginAt() {
  const int64_t saved = checkpointer_->saved().step;
  const std::vector<int> holders = supervision().resumable;
  if (holders.empty()) return saved;
  const Range held = cluster_.CommittedSteps(holders);
  int64_t step = std::min(held.end - 1, outputs_.FirstMissingStep());
  // A worker may have died between its last gradient of a step and its report on it.
  if (step > held.first && step - 1 > reported_step_ &&
      (step == last_step() || ReportDue(plan_->job().proto(), step - 1))) {
    --step;
  }
  const bool will_do =
      step >= held.first && step > saved && step <= last_step() &&
      !StateDueBetween(*plan_, std::max(saved, checkpointer_->complete_until()), step);
  return will_do ? step : saved;
}

void Supervisor::ForgetGeneration() {
  now_.emplace(Generation{Reports(*plan_), {*plan_, checkpointer_->newest_step()}});
  WriteSnapshots();
  checkpointer_->DropSnapshots();
  now_->collector = {*plan_, checkpointer_->newest_step()};
}

int64_t Supervisor::OpenGeneration(const std::optional<FileTensors>& weights) {
  StopSignals::ThrowIfReceived();
  const bool again = std::exchange(begun_, true);
  if (again) {
    ReadWhatHasCome();
    cluster_.Halt();
  }
  ForgetGeneration();
  // A stop whose state has been lost is reached again, by the same validations.
  if (stop_step_ > checkpointer_->saved().step) stop_step_.reset();
  trained_ = trained_ && checkpointer_->newest_step() == last_step();
  int64_t step = again ? StepToBeginAt() : checkpointer_->newest_step();
  const bool reassigns = cluster_.NeedsAssignment();
  if (step > checkpointer_->newest_step() && (reassigns || StateDue(*plan_, step))) {
    if (reassigns) now_->end_step = step;
    cluster_.Order(supervision().resumable, OrderOf(wire::Order::kSaveAt, step));
    while (now_->snapshot_step < step) Attend();
    WriteSnapshots();
  }
  if (reassigns) {
    checkpointer_->DropSnapshots();
    step = checkpointer_->saved().step;
    AssignHosts();
    ForgetGeneration();
  }

  if (weights) {
    BeginFrom({step, *weights}, *plan_, cluster_, workspace_.LogDir());
    return step;
  }
  const auto held_step = step > checkpointer_->saved().step ? std::optional(step) : std::nullopt;
  const JobState state =
      held_step ? FrozenPart(checkpointer_->saved(), *plan_) : checkpointer_->saved();
  if (again) {
    FileTensors rescanned = state.tensors;
    Scan(rescanned);
    RequireUnchanged(state.tensors, rescanned);
  }
  BeginFrom(state, *plan_, cluster_, workspace_.LogDir(), held_step);
  outputs_.RewindTo(*plan_, step);
  if (again) DespiteTheDisk([&] { workspace_.DropMetricsAfter(step); });
  known_step_ = step;
  if (const std::optional<Stopwatch> watch = std::exchange(since_failure_, std::nullopt)) {
    PrintLine(fmt::format("Recovered in {:.2f} s; going on from step {}", watch->seconds(), step));
  }
  return step;
}

void Supervisor::TrainFrom(int64_t step) {
  now_->end_step = last_step();
  since_progress_ = {};
  cluster_.Order(plan_->ActiveWorkers(), OrderOf(wire::Order::kTrain, now_->end_step));
  const auto awaited = [&] {
    return (now_->end_step < last_step() ? Leaders() : plan_->ActiveWorkers()).size();
  };
  for (; now_->done < awaited() || now_->held; Attend()) {
    if (now_->evaluating_at_length) throw Interrupted(StopSignals::Received());
    if (now_->stopped_early) {
      while (checkpointer_->newest_step() < last_step()) Attend();
      return WriteSnapshots();
    }
    Steer();
  }
  known_step_ = std::max(step, now_->end_step);
  if (checkpointer_->newest_step() < now_->end_step) {
    cluster_.Order(supervision().copies[0], OrderOf(wire::Order::kSave));
    while (now_->snapshot_step < now_->end_step) Attend();
  }
  if (checkpointer_->saved().step < now_->end_step) checkpointer_->Write(KindAtEnd());
  WriteSnapshots();
}

// A job that goes on after it, with other workers, needs the file only to hand its state over.
Checkpointer::Kind Supervisor::KindAtEnd() const {
  const bool ends = ending_ || StopSignals::Received() != 0 || now_->end_step == last_step();
  return ends ? Kind::kLasting : Kind::kTimed;
}

// Holds the workers whenever all must agree on a step ahead.
void Supervisor::Steer() {
  if (const std::optional<int64_t> step = std::exchange(now_->cleared_step, std::nullopt)) {
    cluster_.Order(plan_->ActiveWorkers(), OrderOf(wire::Order::kProceed, *step));
  }
  const bool timed = now_->timed_step <= now_->snapshot_step && checkpointer_->TimedDue();
  if (!now_->held) {
    if (now_->stopping) return;
    now_->stopping = StopSignals::Received() != 0 || cluster_.NeedsAssignment();
    if (!now_->stopping && !timed) return;
    if (StopSignals::Received() != 0) {
      PrintLine("Stopping after this step, with a checkpoint; Ctrl-C again stops without one");
    }
    now_->held.emplace();
    return cluster_.Order(Leaders(), OrderOf(wire::Order::kHold));
  }
  if (now_->held->size() < Leaders().size()) return;
  const int64_t earliest = std::ranges::max(*now_->held);
  now_->held.reset();
  if (now_->stopping) {
    now_->end_step = earliest;
  } else if (timed) {
    now_->timed_step = RoundUp(earliest + 1, supervision().state_period);
  }
  wire::Order order = OrderOf(wire::Order::kGoOn, now_->end_step);
  // The state of the last step is asked for when all have finished.
  if (now_->timed_step < now_->end_step) order.set_timed_step(now_->timed_step);
  cluster_.Order(Leaders(), order, std::exchange(logs_restored_, false) ? workspace_.LogDir() : "");
}

// What processes sent before a failure is still true, and a new generation would refuse it. Groups
// that do not wait for each other may never fall silent.
void Supervisor::ReadWhatHasCome() {
  constexpr double kSeconds = 0.2;
  for (const Stopwatch watch; now_ && watch.seconds() < kSeconds && Attend();) {
  }
}

bool Supervisor::Attend() {
  if (since_look_at_workspace_.seconds() > kWorkspaceSeconds) {
    DespiteTheDisk([&] { workspace_.Restore(); });
    since_look_at_workspace_ = {};
  }
  checkpointer_->Attend();
  // Workers may be waiting for the end of the commit.
  const std::optional<Message> message =
      cluster_.Poll(checkpointer_->IsCommitting() ? 1 : Cluster::kPollMilliseconds);
  if (!message) return false;
  const wire::Header& header = message->header;
  if (header.has_progress() && header.progress().phase() != kTrain) {
    now_->evaluating_at_length = StopSignals::Received() != 0;
    return true;
  }
  if (header.has_done() &&
      (now_->end_step == last_step() || std::ranges::count(Leaders(), header.sender()) > 0))
    ++now_->done;
  if (header.has_rows()) outputs_.Add(*message);
  if (header.has_layer_sizes()) {
    DespiteTheDisk([&] { workspace_.Restore(); });
    dashboard_.Add(header.layer_sizes());
  }
  if (header.has_held() && now_->held) now_->held->push_back(header.held().step());
  if (header.has_progress()) ShowProgress(now_->reports.AddProgress(header.progress()));
  if (header.has_state() || header.has_written()) checkpointer_->OnMessage(*message);
  if (header.has_snapshot()) {
    if (const auto snapshot = now_->collector.Add(header)) now_->snapshots.push_back(*snapshot);
  }
  for (; !now_->snapshots.empty() && now_->snapshots.front().step <= outputs_.FirstMissingStep();
       now_->snapshots.pop_front()) {
    OnSnapshot(now_->snapshots.front());
  }
  if (const std::optional<Evaluation> report = now_->reports.Add(*message)) OnReport(report->line);
  if (header.has_progress() || header.has_report()) {
    known_step_ = std::max({known_step_, header.progress().step(), header.report().step()});
    listing_.NoteStep(known_step_);
    restarts_.NoteProgress(known_step_, std::exchange(since_progress_, {}).seconds());
  }
  return true;
}

void Supervisor::OnSnapshot(const Snapshot& snapshot) {
  if (snapshot.step > last_step()) return;  // Other groups have run past an early stop.
  now_->snapshot_step = snapshot.step;
  checkpointer_->Take(snapshot, Settle(snapshot.step, checkpointer_->saved().step));
  if (CheckpointDue(*plan_, snapshot.step) || snapshot.step == stop_step_) {
    checkpointer_->Write(Kind::kLasting);
  }
  if (snapshot.step == now_->end_step) checkpointer_->Write(KindAtEnd());
  if (snapshot.step == now_->timed_step) checkpointer_->Write(Kind::kTimed);
}

Metadata Supervisor::Settle(int64_t step, int64_t saved_step) {
  Metadata metadata = outputs_.Settle(step, saved_step);
  metadata.insert(validation_data_.begin(), validation_data_.end());
  if (early_stopping_) early_stopping_->AddRecord(step, metadata);
  return metadata;
}

void Supervisor::OnReport(const MetricsLine& line) {
  const JobProto& job = plan_->job().proto();
  const bool repeats_validation = line.phase == "test" && validation_is_test_ &&
                                  IsDue(line.step, job.validate_freq(), job.validate_after());
  if (repeats_validation) return;
  Record(line);
  if (line.phase == "val" && early_stopping_) Judge(line);
}

// Under `keep_best`, the state of a validation's step is always saved until its verdict.
void Supervisor::Judge(const MetricsLine& validation) {
  if (!early_stopping_->Ends(validation)) {
    now_->cleared_step = validation.step;
    return;
  }
  now_->stopped_early = true;
  stop_step_ = std::max(validation.step, checkpointer_->newest_step());
  if (checkpointer_->newest_step() == stop_step_) checkpointer_->Write(Kind::kLasting);
}

void Supervisor::OnWorkspaceRestored() {
  StartLog(workspace_.LogDir() / "driver.log");
  PrintLine("The workspace was removed, moved or replaced; the job goes on in " +
            workspace_.root().string());
  dashboard_ = Dashboard(workspace_.root());
  listing_.NoteWorkspace(workspace_.root());
  logs_restored_ = true;
  checkpointer_->WriteAgain();
}

void Supervisor::Record(const MetricsLine& line, bool is_plotted) {
  PrintLine(Describe(line));
  if (line.phase == "train") reported_step_ = line.step;
  if (line.phase == "val") checkpointer_->OnValidation(line);
  const std::string& metric = plan_->job().proto().keep_best();
  if (line.phase == "val" && !metric.empty() && !FiniteFigure(line, metric) &&
      !std::exchange(figure_warned_, true)) {
    PrintLine(fmt::format(
        "Warning: `keep_best` goes by {}, which is not defined for this validation's data",
        metric));
  }
  DespiteTheDisk([&] { workspace_.AppendMetrics(line); });
  if (is_plotted) dashboard_.Add(line, *plan_);
  callback_.Post(ToMetrics(line));
}

// It warns once for each run of failures.
void Supervisor::DespiteTheDisk(const std::function<void()>& write) {
  try {
    write();
    disk_warned_ = false;
  } catch (const Error& error) {
    if (!std::exchange(disk_warned_, true)) {
      PrintLine(fmt::format("Warning: {}. Training goes on, and tries again", error.what()));
    }
  }
}

void Supervisor::ListProcesses() {
  const std::vector<ProcessRecord> records = cluster_.Processes();
  if (std::ranges::count(records, 0, &ProcessRecord::pid) > 0) return;  // More are about to start.
  DespiteTheDisk([&] { workspace_.WriteProcesses(records); });
}

}  // namespace lionet
