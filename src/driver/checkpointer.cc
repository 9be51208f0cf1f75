#include "driver/checkpointer.h"

#include <algorithm>
#include <csignal>
#include <limits>

#include "base/fail.h"
#include "comm/network.h"
#include "driver/best_checkpoint.h"
#include "launch/console.h"
#include "launch/stop_signals.h"
#include "train/exchange/frames.h"
#include "train/state/state_names.h"

namespace lionet {
namespace {

// The most of the time that timed checkpoints may take, even if training stood still for them.
constexpr double kLargestShare = 0.03;
constexpr double kLongestRetrySeconds = 60;

// Unlike the disk's errors, it is not worth another try.
class NotFinite : public Error {
 public:
  explicit NotFinite(const Error& error) : Error(error) {}
};

// By name.
std::map<std::string, const Parameter*> FrozenParameters(const TrainingPlan& plan) {
  std::map<std::string, const Parameter*> frozen;
  for (const Parameter& parameter : plan.table().parameters()) {
    if (parameter.shards[0].group.frozen) frozen[parameter.name] = &parameter;
  }
  return frozen;
}

// Fills in what the owners have not written, and commits the draft. With a snapshot that is only
// the frozen parameters, which every state of the run has alike.
void Complete(CheckpointDraft& draft, const TrainingPlan& plan, const JobState& from,
              bool has_snapshot, int64_t step) {
  const StateIo io(plan, from.tensors);
  const auto frozen = FrozenParameters(plan);
  draft.AddFrozen(from.tensors,
                  [&](const std::string& name) { return io.Reader(*frozen.at(name), 0); });
  FileTensors copied;
  for (const StateTensor& tensor : StateTensors(plan)) {
    const auto& [name, parameter, slot] = tensor;
    const bool in_file = from.tensors.contains(name);
    if (has_snapshot && !parameter->shards[0].group.frozen) continue;
    if (!in_file && !HoldsWeights(tensor)) continue;
    if (draft.tensors().contains(name)) draft.tensors().at(name).Fill(io.Reader(*parameter, slot));
    if (in_file) copied[name] = from.tensors.at(name);
  }
  draft.Scan();
  const FileTensors written = draft.AllTensors();
  RequireUnchanged(copied, written);
  for (const auto& [name, tensor] : written) {
    if (!tensor.finite) throw NotFinite(Diverged(step, "'" + name + "'"));
  }
  draft.Commit();
}

// Why the frozen tensors of a folder are not those of `from` any more, or "". To read them all for
// each checkpoint would take far longer than to write it, so it reads only a file that has changed.
std::string FindDamage(const CheckpointDraft& draft, const JobState& from) {
  FileTensors suspects = draft.frozen();
  std::erase_if(suspects, [&](const auto& entry) {
    return !from.tensors.contains(entry.first) || !from.tensors.at(entry.first).file->HasChanged();
  });
  try {
    VerifyFrozenTensors(suspects);
    return "";
  } catch (const Error& error) {
    return fmt::format("the checkpoint {} {}", draft.path().string(), error.what());
  }
}

}  // namespace

Checkpointer::Checkpointer(Workspace& workspace, Cluster& cluster,
                           const std::shared_ptr<const TrainingPlan>& plan, RunFacts facts,
                           JobState first, Metadata metadata)
    : workspace_(workspace),
      cluster_(cluster),
      plan_(plan),
      facts_(std::move(facts)),
      saved_(std::make_shared<Source>(Source{std::move(first), std::move(metadata)})),
      newest_(saved_),
      complete_until_(newest_step()) {
  if (BestAtStake(*plan_, newest_step())) candidates_[newest_step()] = newest_;
  if (!job().has_keep_best()) return;
  const std::filesystem::path path = workspace.BestCheckpointPath();
  if (const std::optional<BestRecord> record = ReadBestRecord(path, workspace)) {
    SetBestValidation(record->validation);
    best_needs_validation_ = !best_;
    may_replace_best_ = record->metric == job().keep_best() && !std::filesystem::is_symlink(path);
  }
}

void Checkpointer::Take(const Snapshot& snapshot, Metadata metadata) {
  newest_ = std::make_shared<Source>(
      Source{{snapshot.step}, std::move(metadata), snapshot.owners, snapshot.since_start});
  complete_until_ = taken_step_ = snapshot.step;
  if (BestAtStake(*plan_, snapshot.step)) candidates_[snapshot.step] = newest_;
  MatchBest();
}

void Checkpointer::Write(Kind kind) {
  if (newest_->written && *newest_->written >= kind) return;
  newest_->written = kind;
  since_checkpoint_ = {};
  wants_newer_ = false;
  queue_.push_back({newest_, kind});
}

void Checkpointer::WriteAgain() {
  Write(std::exchange(newest_->written, std::nullopt).value_or(Kind::kTimed));
  wants_newer_ = true;
  retry_seconds_ = 0;
}

void Checkpointer::SetBestValidation(const std::optional<MetricsLine>& line) {
  best_ = line;
  best_needs_validation_ = false;
}

void Checkpointer::OnValidation(const MetricsLine& line) {
  if (!job().has_keep_best()) return;
  std::optional<MetricsLine>& verdict = verdicts_[line.step];
  if (Beats(job(), line, best_)) verdict = best_ = line;
  if (line.step == newest_step()) candidates_[line.step] = newest_;
  MatchBest();
}

void Checkpointer::MatchBest() {
  for (const auto& [step, source] : std::map(candidates_)) {
    const auto verdict = verdicts_.find(step);
    if (verdict == verdicts_.end()) continue;
    if (verdict->second) queue_.push_back({source, Kind::kBest, *verdict->second});
    candidates_.erase(candidates_.begin(), candidates_.upper_bound(step));
    verdicts_.erase(verdicts_.begin(), std::next(verdict));
  }
}

bool Checkpointer::TimedDue() const {
  const double interval = job().checkpoint_seconds();
  return wants_newer_ ||
         (interval > 0 && (queue_.empty() || retry_seconds_ > 0) &&
          since_checkpoint_.seconds() > std::max(interval, cost_seconds_ / kLargestShare));
}

std::filesystem::path Checkpointer::PathOf(const Task& task) const {
  return task.kind == Kind::kBest ? workspace_.BestCheckpointPath()
                                  : workspace_.CheckpointPath(task.source->state.step);
}

void Checkpointer::Start() {
  const Task& task = queue_.front();
  const Source& source = *task.source;
  const int64_t step = source.state.step;
  const bool best = task.kind == Kind::kBest;
  since_write_ = {};
  try {
    workspace_.Restore();
    const std::filesystem::path path = PathOf(task);
    if (best && IsThere(path) && !(may_replace_best_ && workspace_.HasHad(path))) {
      PrintLine("Moved the earlier best checkpoint to " + workspace_.SetAside({path}).string());
    }
    may_replace_best_ = may_replace_best_ || best;
    best ? MarkBest(workspace_.root())
         : MarkTimed(workspace_.root(), step, task.kind == Kind::kTimed);
    // A step's file that is there already holds this very state, and the job that made it.
    if (std::error_code absent; !best && source.owners.empty() &&
                                std::filesystem::is_regular_file(StateFileOf(path), absent)) {
      return Commit(nullptr);
    }
    TensorSource contents{{}, CheckpointMetadata(*plan_, step, facts_)};
    contents.metadata.insert(source.metadata.begin(), source.metadata.end());
    if (best) AddBestRecord(job().keep_best(), task.validation, contents.metadata);
    for (const StateTensor& tensor : StateTensors(*plan_)) {
      contents.tensors[tensor.name].shape = tensor.parameter->spec.shape;
    }
    std::set<std::string> frozen;
    for (const auto& entry : FrozenParameters(*plan_)) frozen.insert(entry.first);
    const auto file = std::make_shared<CheckpointDraft>(path, std::move(contents), frozen);
    if (source.owners.empty()) return Commit(file);
    draft_ = {file, std::make_unique<StateIo>(*plan_, file->tensors()), source.owners,
              cluster_.generation()};
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kBadInput) throw;
    return OnOutcome({error.what()});
  }
  wire::Order order = OrderOf(wire::Order::kWrite, step);
  *order.mutable_files() = ShareFiles(*plan_, draft_->file->tensors());
  cluster_.Order({source.owners.begin(), source.owners.end()}, order);
}

void Checkpointer::OnMessage(const Message& message) {
  const int sender = message.header.sender();
  // Any other is of a draft that has been given up, or asks for the frames of an interrupted load.
  if (!draft_ || !draft_->awaited.contains(sender)) return;
  if (message.header.has_state()) {
    const BlockRange range = FromWire(message.header.state());
    try {
      draft_->io->Write(range, FromFrame(message.frame, range.floats.size()));
    } catch (const Error& error) {
      draft_->error = error.what();
    }
    wire::Header answer;
    answer.set_stored(true);
    return cluster_.Send(sender, answer);
  }
  if (draft_->error.empty()) draft_->error = message.header.written().error();
  draft_->awaited.erase(sender);
  if (!draft_->awaited.empty()) return;
  const Draft draft = std::exchange(draft_, std::nullopt).value();
  draft.error.empty() ? Commit(draft.file) : OnOutcome({draft.error});
}

// The thread is detached, and owns what it writes, so that a disk which hangs can be left behind.
void Checkpointer::Commit(std::shared_ptr<CheckpointDraft> draft) {
  const Task& task = queue_.front();
  const bool has_snapshot = !task.source->owners.empty();
  committing_ = InBackground(
      [root = workspace_.root(), path = PathOf(task), plan = plan_, given = std::move(draft),
       from = has_snapshot ? saved() : task.source->state, has_snapshot,
       step = task.source->state.step, timed = task.kind == Kind::kTimed]() mutable -> Outcome {
        // A draft that fails must be gone before the next one takes its name.
        const std::shared_ptr<CheckpointDraft> draft = std::move(given);
        try {
          if (draft) Complete(*draft, *plan, from, has_snapshot, step);
          std::vector<File> files = OpenFilesOf(draft ? draft->path() : path);
          if (timed) PruneTimed(root, plan->job().proto().timed_checkpoints());
          if (!draft) return {"", std::move(files)};
          return {"", std::move(files), draft->AllTensors(), FindDamage(*draft, from)};
        } catch (const NotFinite&) {
          throw;
        } catch (const Error& error) {
          if (error.kind() == Error::Kind::kBadInput) throw;
          return {error.what()};
        }
      });
}

bool Checkpointer::IsCommitting() const {
  return committing_.valid() &&
         committing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

bool Checkpointer::IsOverdue() {
  return since_write_.Seconds() > job().cluster().recovery().wait_seconds();
}

Checkpointer::~Checkpointer() {
  while (IsCommitting() && !IsOverdue()) Sleep(0.001);
}

Checkpointer::Outcome Checkpointer::TakeOutcome() {
  try {
    return committing_.get();
  } catch (const Error&) {
    queue_.pop_front();
    throw;
  }
}

void Checkpointer::OnOutcome(Outcome outcome) {
  error_ = outcome.error;
  if (error_.empty()) {
    const Task task = queue_.front();
    queue_.pop_front();
    Source& source = *task.source;
    workspace_.NoteCheckpoint(
        task.kind == Kind::kBest ? std::nullopt : std::optional(source.state.step),
        std::move(outcome.files));
    PrintLine("Saved " + PathOf(task).string());
    if (!source.owners.empty()) cost_seconds_ = source.since_snapshot.seconds();
    source.owners.clear();
    if (outcome.tensors) source.state.tensors = *std::move(outcome.tensors);
    if (source.state.step >= saved().step) saved_ = task.source;
    retry_seconds_ = 0;
    // The checkpoint is whole again once the user has mended its frozen file, so it stays.
    if (!outcome.damage.empty()) throw BadInput("{}", outcome.damage);
    return;
  }
  retry_seconds_ = std::clamp(2 * retry_seconds_, 1.0, kLongestRetrySeconds);
  since_error_ = {};
  PrintLine(fmt::format("Warning: {}. Trying again in {:g} s", error_, retry_seconds_));
}

bool Checkpointer::IsLost(const Source& source) const {
  return !std::ranges::all_of(source.owners,
                              [&](int owner) { return cluster_.KeepsSnapshots(owner); });
}

// A replay brings such a state again, and finds its verdict.
void Checkpointer::DropSnapshotsIf(const std::function<bool(const Source&)>& is_dropped) {
  const auto drops = [&](const Source& source, bool needs_replay) {
    if (source.owners.empty() || !is_dropped(source)) return false;
    if (needs_replay) complete_until_ = std::min(complete_until_, source.state.step - 1);
    return true;
  };
  std::erase_if(candidates_, [&](const auto& entry) { return drops(*entry.second, true); });
  std::erase_if(queue_, [&](const Task& task) {
    const bool lost = IsLost(*task.source);
    if (!drops(*task.source, lost)) return false;
    if (task.kind == Kind::kBest) verdicts_[task.source->state.step] = task.validation;
    if (task.kind == Kind::kLasting && !lost) PrintLine("Gave up on " + PathOf(task).string());
    return true;
  });
  if (drops(*newest_, false)) newest_ = saved_;
}

void Checkpointer::DropSnapshots() {
  DropSnapshotsIf([](const Source& /*source*/) { return true; });
  std::erase_if(verdicts_, [](const auto& entry) { return !entry.second; });
  OrderRelease(std::numeric_limits<int32_t>::max(), {});
  taken_step_ = -1;
  released_ = {-1, {}};
}

void Checkpointer::OrderRelease(int64_t step, const std::set<int64_t>& kept) {
  wire::Order order = OrderOf(wire::Order::kRelease, step);
  order.mutable_kept()->Add(kept.begin(), kept.end());
  std::vector<int> processes = cluster_.All();
  std::erase_if(processes, [&](int process) { return !cluster_.KeepsSnapshots(process); });
  cluster_.Order(processes, order);
}

// Workers wait for this before the next snapshot. They need not wait for a disk that refuses.
void Checkpointer::Release() {
  std::set<int64_t> kept;
  for (const Task& task : queue_) {
    if (!task.source->owners.empty()) kept.insert(task.source->state.step);
  }
  for (const auto& [step, source] : candidates_) {
    if (!source->owners.empty()) kept.insert(step);
  }
  if (!newest_->owners.empty() && !kept.contains(newest_step())) newest_ = saved_;
  const bool refuses = retry_seconds_ > 0;
  const int64_t step = kept.empty() || refuses ? taken_step_ : *kept.begin() - 1;
  if (!refuses) kept.clear();
  if (step < released_.first || released_ == std::pair(step, kept)) return;
  released_ = {step, kept};
  OrderRelease(step, kept);
}

void Checkpointer::Attend() {
  if (draft_ && (draft_->generation != cluster_.generation() || IsLost(*queue_.front().source))) {
    draft_.reset();
  }
  if (draft_ || IsCommitting()) {
    if (!IsOverdue()) return Release();
    const std::string delay = fmt::format("has been writing {} for the job's whole `wait_seconds`",
                                          PathOf(queue_.front()).string());
    if (draft_) cluster_.Blame(*draft_->awaited.begin(), delay);
    throw RunFailed("the driver on host {} {}", HostName(), delay);
  }
  if (committing_.valid()) OnOutcome(TakeOutcome());
  DropSnapshotsIf([this](const Source& source) { return IsLost(source); });
  // While the disk refuses, only the newest state and the best wait for it, or memory would fill.
  for (auto task = queue_.begin(); retry_seconds_ > 0 && task != queue_.end();) {
    const bool outdated = std::any_of(std::next(task), queue_.end(), [&](const Task& later) {
      return (later.kind == Kind::kBest) == (task->kind == Kind::kBest);
    });
    if (outdated && task->kind == Kind::kLasting) PrintLine("Gave up on " + PathOf(*task).string());
    task = outdated ? queue_.erase(task) : std::next(task);
  }
  if (!queue_.empty() && since_error_.seconds() >= retry_seconds_) Start();
  Release();
}

void Checkpointer::Wait(const std::function<void()>& listen) {
  if (StopSignals::Insistent()) throw Interrupted(SIGINT);
  draft_ ? listen() : Sleep(0.001);
}

void Checkpointer::WriteSnapshots(const std::function<void()>& listen) {
  const auto has_snapshot = [](const Task& task) { return !task.source->owners.empty(); };
  while (std::ranges::any_of(queue_, has_snapshot)) {
    Attend();
    if (!draft_ && !committing_.valid()) return;
    Wait(listen);
  }
}

void Checkpointer::Finish(const std::function<void()>& listen, double patience_seconds) {
  constexpr double kHastyRetrySeconds = 2;
  retry_seconds_ = std::min(retry_seconds_, kHastyRetrySeconds);
  const Stopwatch watch;
  for (Attend(); !queue_.empty(); Attend()) {
    if (!draft_ && !committing_.valid() && watch.seconds() > patience_seconds) {
      throw RunFailed("{}", error_);
    }
    Wait(listen);
  }
}

}  // namespace lionet
