#include "driver/supervisor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "driver/plan.h"
#include "train/batches.h"

namespace lionet {
namespace {

using Kind = Checkpointer::Kind;

// How long the last checkpoint waits for room on a full disk.
constexpr double kLastWriteSeconds = 60;

// Whether the job schedules a state strictly between the two steps.
bool StateDueBetween(const Model& model, int64_t after, int64_t before) {
  const JobProto& job = model.job().proto();
  const auto due = [&](int64_t frequency, int64_t first) {
    if (frequency <= 0) return false;
    const int64_t next = first + RoundUp(std::max<int64_t>(0, after + 1 - first), frequency);
    return next < before && StateDue(model, next);
  };
  return due(job.checkpoint_freq(), job.checkpoint_after()) ||
         due(job.validate_freq(), job.validate_after());
}

}  // namespace

MetricsLine Evaluate(Phase phase, const Model& model, Cluster& cluster, OutputFiles& outputs) {
  Reports reports(model);
  std::optional<MetricsLine> line;
  wire::Order order = OrderOf(wire::Order::kEvaluate);
  order.set_phase(phase);
  cluster.Run(order, [&](const Letter& letter) {
    if (letter.header.has_report()) line = reports.Add(letter);
    if (letter.header.has_rows()) outputs.Add(letter);
  });
  return line.value();
}

Supervisor::Supervisor(std::shared_ptr<const Model> model, const RunOptions& options,
                       Workspace& workspace, std::optional<int> saved_threads)
    : model_(std::move(model)),
      workspace_(workspace),
      outputs_(*model_),
      cluster_(*model_, options, saved_threads),
      listing_(model_->job().proto().name(), workspace.root(), model_->job().proto().train_steps()),
      restarts_(model_->job().proto().cluster().recovery().forget_seconds()),
      dashboard_(workspace.root(), options.on_metrics) {}

int64_t Supervisor::last_step() const {
  return std::max<int64_t>(first_step_, model_->job().proto().train_steps());
}

// Under NCCL a worker may be deep in a sum that a held one has not begun, and deaf to the driver.
std::vector<int> Supervisor::Leaders() const {
  return model_->all_reduces() ? std::vector{0} : model_->ActiveWorkers();
}

void Supervisor::Forgive(const Disruption& disruption) {
  const int limit = model_->job().proto().cluster().recovery().max_restarts();
  const int failures = restarts_.Count(disruption.culprit());
  const std::string when =
      checkpointer_ ? fmt::format("near step {}", known_step_) : "at the start";
  if (failures > limit) {
    throw RunFailed("{} ({}{})", disruption.what(), when,
                    limit > 0 ? fmt::format(", after {}", Counted(limit, "restart")) : "");
  }
  Say(fmt::format("Recovering {}: {}", when, disruption.what()));
  if (!since_failure_) since_failure_.emplace();
}

void Supervisor::Deal() {
  cluster_.AwaitCapacity();
  Topology topology = model_->topology();
  topology.workers = cluster_.FittingWorkers();
  std::shared_ptr<const Model> next = model_;
  if (topology.workers != model_->topology().workers) {
    const Job& job = model_->job();
    next =
        std::make_shared<Model>(job, Model::Options{Task::kTrain, topology, FileStatistics(job)});
    if (checkpointer_) {
      checkpointer_->Take({next, LaidOutAnew(checkpointer_->newest().state, *model_, *next)});
    }
    Say("Going on with " + Describe(topology));
  }
  cluster_.Deal(*next);
  now_.reset();
  model_ = std::move(next);
}

// An error of a process's own is unlikely to pass at the start, and is best heard at once.
void Supervisor::Assemble() {
  for (;; cluster_.Halt()) {
    try {
      if (cluster_.NeedsDeal()) Deal();
      cluster_.Assemble();
      since_failure_.reset();
      return;
    } catch (const Disruption& disruption) {
      if (disruption.reported()) throw;
      Forgive(disruption);
    }
  }
}

TrainResult Supervisor::Train(JobState first, RunFacts facts, bool resumed) {
  first_step_ = known_step_ = first.step;
  checkpointer_.emplace(workspace_, std::move(facts), Snapshot{model_, std::move(first)});
  if (!resumed && CheckpointDue(*model_, first_step_)) checkpointer_->Write(Kind::kLasting);
  dashboard_.Begin(resumed ? std::optional(first_step_) : std::nullopt);
  workspace_.WriteProcesses(cluster_.Processes());
  cluster_.OnStart([this] { ListProcesses(); });
  since_start_ = {};
  try {
    for (;;) {
      try {
        return Attempt();
      } catch (const Disruption& disruption) {
        Forgive(disruption);
      } catch (const Divergence& divergence) {
        Diagnose(divergence);
      } catch (const Interrupted&) {  // The next attempt saves what there is.
        if (StopSignals::Insistent()) throw;
      }
    }
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    try {
      checkpointer_->Finish(0);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
    }
    throw;
  }
}

TrainResult Supervisor::Attempt() {
  Checkpointer& checkpointer = checkpointer_.value();
  bool running = false;  // Whether the processes are all there, and at the newest state.
  while (const std::optional<int64_t> step = OpenGeneration()) {
    TrainFrom(*step);
    running = StopSignals::Received() != 0 || checkpointer.newest_step() == last_step();
    if (running) break;
  }
  checkpointer.Write(Kind::kLasting);
  checkpointer.Finish(std::min<double>(kLastWriteSeconds,
                                       model_->job().proto().cluster().recovery().wait_seconds()));
  const TrainResult result = Conclude();
  const bool left_in_a_sum = model_->all_reduces() && result.signal != 0;
  running && !left_in_a_sum ? cluster_.Exit() : cluster_.Abandon();
  return result;
}

// The servers' state will do unless workers hold a part of it too, or a state that the job
// schedules, or an output layer's rows, have been lost on their way.
int64_t Supervisor::StepToBeginAt() {
  const int64_t gathered = checkpointer_.value().newest_step();
  if (model_->buckets().empty() || model_->partitioned() || model_->has_outer_step()) {
    return gathered;
  }
  const Range held = cluster_.CommittedSteps();
  int64_t step = std::min(held.end - 1, outputs_.FirstMissingStep());
  // A worker may have died between its last gradient of a step and its report on it.
  const JobProto& job = model_->job().proto();
  if (step > held.first && step - 1 > reported_step_ &&
      (step == last_step() || Fires(step - 1, job.disp_freq(), job.disp_after()))) {
    --step;
  }
  const bool will_do = step >= held.first && step > gathered && step <= last_step() &&
                       !StateDueBetween(*model_, gathered, step);
  return will_do ? step : gathered;
}

std::optional<int64_t> Supervisor::OpenGeneration() {
  Checkpointer& checkpointer = checkpointer_.value();
  const auto forget = [&] {
    now_.emplace(Generation{Reports(*model_), {*model_, checkpointer.newest_step()}});
  };
  const bool again = std::exchange(begun_, true);
  if (again) {
    ReadWhatHasCome();
    cluster_.Halt();
  }
  forget();
  const int64_t step = again ? StepToBeginAt() : checkpointer.newest_step();
  const bool on_servers = step > checkpointer.newest_step();
  const bool stops = StopSignals::Received() != 0;
  // Workers that NCCL has left waiting for a dead one never read their mail again.
  const bool deals = cluster_.NeedsDeal() || (again && model_->all_reduces());
  if (on_servers && (stops || deals || StateDue(*model_, step))) {
    cluster_.Order(cluster_.Servers(), OrderOf(wire::Order::kSaveAt, step));
    while (checkpointer.newest_step() < step) Attend();
  }
  if (stops) return std::nullopt;
  if (deals) {
    if (cluster_.FittingWorkers() == 0) {  // The wait for a host may be long.
      checkpointer.Write(Kind::kTimed);
      checkpointer.Attend();
    }
    Deal();
    forget();
  }

  if (on_servers && !deals) {
    cluster_.Assemble();
    cluster_.Begin(step, workspace_.LogDir());
  } else {
    BeginFrom(checkpointer.newest().state, *model_, cluster_, workspace_.LogDir());
  }
  outputs_.RewindTo(*model_, step);
  if (again) DespiteTheDisk([&] { workspace_.RewindTo(step); });
  known_step_ = step;
  if (const std::optional<Stopwatch> watch = std::exchange(since_failure_, std::nullopt)) {
    Say(fmt::format("Recovered in {:.2f} s; going on from step {}", watch->seconds(), step));
  }
  return step;
}

void Supervisor::TrainFrom(int64_t step) {
  Generation& now = now_.value();
  now.end_step = last_step();
  since_progress_ = {};
  cluster_.Order(model_->ActiveWorkers(), OrderOf(wire::Order::kTrain, now.end_step));
  const auto awaited = [&] {
    return (now.end_step < last_step() ? Leaders() : model_->ActiveWorkers()).size();
  };
  for (; now.done < awaited() || now.held; Attend()) Steer();
  known_step_ = std::max(step, now.end_step);
  if (checkpointer_.value().newest_step() >= now.end_step) return;
  cluster_.Order(model_->all_reduces() ? Leaders() : cluster_.All(), OrderOf(wire::Order::kSave));
  while (checkpointer_.value().newest_step() < now.end_step) Attend();
}

// Holds the workers whenever all must agree on a step ahead, or the disk needs time.
void Supervisor::Steer() {
  Generation& now = now_.value();
  const Checkpointer& checkpointer = checkpointer_.value();
  const bool timed = now.timed_step <= checkpointer.newest_step() && checkpointer.TimedDue();
  if (!now.held) {
    if (now.stopping) return;
    now.stopping = StopSignals::Received() != 0 || cluster_.NeedsDeal();
    if (!now.stopping && !timed && !checkpointer.Backlogged()) return;
    if (StopSignals::Received() != 0) {
      Say("Stopping after this step, with a checkpoint; Ctrl-C again stops without one");
    }
    now.held.emplace();
    return cluster_.Order(Leaders(), OrderOf(wire::Order::kHold));
  }
  if (now.held->size() < Leaders().size() || checkpointer.Backlogged()) return;
  const int64_t earliest = std::ranges::max(*now.held);
  now.held.reset();
  if (now.stopping) {
    now.end_step = earliest;
  } else if (timed) {
    // Under local SGD a state is whole only at a meeting.
    const int64_t period =
        model_->has_outer_step() ? model_->job().proto().cluster().local_sgd().steps() : 1;
    now.timed_step = RoundUp(earliest + 1, period);
  }
  wire::Order order = OrderOf(wire::Order::kGoOn, now.end_step);
  // The state of the last step is asked for when all have finished.
  if (now.timed_step < now.end_step) order.set_timed_step(now.timed_step);
  cluster_.Order(Leaders(), order);
}

// What processes sent before a failure is still true, and a new generation would refuse it. Groups
// that do not wait for each other may never fall silent.
void Supervisor::ReadWhatHasCome() {
  constexpr double kSeconds = 0.2;
  for (const Stopwatch watch; now_ && watch.seconds() < kSeconds && Attend();) {
  }
}

bool Supervisor::Attend() {
  Generation& now = now_.value();
  checkpointer_.value().Attend();
  const std::optional<Letter> letter = cluster_.Poll();
  if (!letter) return false;
  const wire::Header& header = letter->header;
  if (header.has_done() &&
      (now.end_step == last_step() || header.sender() == 0 || !model_->all_reduces()))
    ++now.done;
  if (header.has_rows()) outputs_.Add(*letter);
  if (header.has_layer_sizes()) dashboard_.Add(header.layer_sizes());
  if (header.has_held() && now.held) now.held->push_back(header.held().step());
  if (header.has_progress()) ShowProgress(now.reports.AddProgress(header.progress()));
  if (header.has_state()) {
    if (std::optional<JobState> state = now.collector.Add(*letter)) OnState(std::move(*state));
  }
  if (header.has_report()) {
    if (const std::optional<MetricsLine> line = now.reports.Add(*letter)) Record(*line);
  }
  if (header.has_progress() || header.has_report()) {
    known_step_ = std::max({known_step_, header.progress().step(), header.report().step()});
    listing_.NoteStep(known_step_);
    restarts_.NoteProgress(known_step_, std::exchange(since_progress_, {}).seconds());
  }
  return true;
}

void Supervisor::OnState(JobState state) {
  Checkpointer& checkpointer = checkpointer_.value();
  const int64_t step = state.step;
  checkpointer.Take({model_, std::move(state)}, now_.value().collector.gathering_seconds());
  outputs_.Settle(step);
  if (CheckpointDue(*model_, step)) checkpointer.Write(Kind::kLasting);
  if (step == now_.value().timed_step && step < now_.value().end_step)
    checkpointer.Write(Kind::kTimed);
}

void Supervisor::Record(const MetricsLine& line) {
  Say(Describe(line));
  if (line.phase == "train") reported_step_ = line.step;
  if (line.phase == "val") checkpointer_.value().OnValidation(line);
  DespiteTheDisk([&] { workspace_.AppendMetrics(line); });
  dashboard_.Add(line, *model_);
}

// It warns once for each run of failures.
void Supervisor::DespiteTheDisk(const std::function<void()>& write) {
  try {
    write();
    disk_warned_ = false;
  } catch (const Error& error) {
    if (!std::exchange(disk_warned_, true)) {
      Say(fmt::format("Warning: {}. Training goes on, and tries again", error.what()));
    }
  }
}

void Supervisor::ListProcesses() {
  const std::vector<ProcessRecord> records = cluster_.Processes();
  if (std::ranges::count(records, 0, &ProcessRecord::pid) > 0) return;  // More are about to start.
  DespiteTheDisk([&] { workspace_.WriteProcesses(records); });
}

TrainResult Supervisor::Conclude() {
  Checkpointer& checkpointer = checkpointer_.value();
  TrainResult result;
  result.step = checkpointer.newest_step();
  result.checkpoint = workspace_.CheckpointPath(result.step);
  result.signal = StopSignals::Received();
  if (!std::exchange(concluding_, true)) {
    Say(fmt::format("Trained {} in {:.1f} s", Counted(result.step - first_step_, "step"),
                    since_start_.seconds()));
  }
  if (result.signal != 0) return result;
  // The closing figures are of the checkpoint itself, so workers whose values may differ get those.
  if (model_->WorkersDrift() && (model_->Has(kVal) || model_->Has(kTest))) OpenGeneration();
  for (const Phase phase : {kVal, kTest}) {
    if (!model_->Has(phase)) continue;
    if (StopSignals::Received() != 0) throw Interrupted(StopSignals::Received());
    const MetricsLine line = Evaluate(phase, *model_, cluster_, outputs_);
    Record(line);
    if (phase == kTest) result.test = ToMetrics(line);
  }
  checkpointer.Finish(kLastWriteSeconds);
  return result;
}

// The servers have committed nothing of that step, so it can be replayed as it was.
void Supervisor::Diagnose(const Divergence& divergence) {
  wire::Divergence news = divergence.news();
  try {
    if (!news.diagnosed()) {
      cluster_.Halt();
      cluster_.Assemble();
      cluster_.Begin(news.step());
      for (const auto& [worker, done] : cluster_.Run(wire::Order::kDiagnose, news.step())) {
        if (model_->topology().GroupOf(worker) == news.group() && done.has_finding() &&
            (!news.has_finding() || done.finding().position() < news.finding().position())) {
          *news.mutable_finding() = done.finding();
        }
      }
    }
  } catch (const Error& error) {
    Say(fmt::format("Could not replay step {}: {}", news.step(), error.what()));
  }
  throw Divergence(news);
}

}  // namespace lionet
