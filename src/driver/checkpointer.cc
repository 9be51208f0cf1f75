#include "driver/checkpointer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/fail.h"
#include "comm/network.h"
#include "driver/best_checkpoint.h"
#include "launch/console.h"
#include "launch/stop_signals.h"

namespace lionet {
namespace {

// The most of the time that timed checkpoints may take, even if training stood still for them.
constexpr double kLargestShare = 0.03;
constexpr double kLongestRetrySeconds = 60;

}  // namespace

Checkpointer::Checkpointer(Workspace& workspace, RunFacts facts, Snapshot first)
    : workspace_(workspace), facts_(std::move(facts)) {
  Take(std::move(first));
  if (!job().has_keep_best()) return;
  const std::filesystem::path path = workspace.BestCheckpointPath();
  if (const std::optional<BestRecord> record = ReadBestRecord(path, workspace)) {
    SetBestValidation(record->validation);
    best_needs_validation_ = !best_;
    may_replace_best_ = record->metric == job().keep_best() && !std::filesystem::is_symlink(path);
  }
}

void Checkpointer::Take(Snapshot snapshot, double seconds) {
  if (!newest_ || snapshot.state.step != newest_step()) newest_written_.reset();
  newest_ = std::make_shared<const Snapshot>(std::move(snapshot));
  gathering_seconds_ = seconds;
  if (BestAtStake(*newest_->plan, newest_step())) candidates_[newest_step()] = newest_;
  MatchBest();
}

void Checkpointer::Write(Kind kind) {
  if (newest_written_ && *newest_written_ >= kind) return;
  newest_written_ = kind;
  since_checkpoint_ = {};
  wants_newer_ = false;
  queue_.push_back({newest_, kind});
}

void Checkpointer::WriteAgain() {
  Write(std::exchange(newest_written_, std::nullopt).value_or(Kind::kTimed));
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
  if (Beats(job().keep_best(), line, best_)) verdict = best_ = line;
  if (line.step == newest_step()) candidates_[line.step] = newest_;
  MatchBest();
}

void Checkpointer::MatchBest() {
  for (const auto& [step, snapshot] : std::map(candidates_)) {
    const auto verdict = verdicts_.find(step);
    if (verdict == verdicts_.end()) continue;
    if (verdict->second) queue_.push_back({snapshot, Kind::kBest, *verdict->second});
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
                                  : workspace_.CheckpointPath(task.snapshot->state.step);
}

// The thread is detached, and owns what it writes, so that a disk which hangs can be left behind.
void Checkpointer::Start() {
  const Task task = queue_.front();
  const int64_t step = task.snapshot->state.step;
  const bool best = task.kind == Kind::kBest;
  try {
    workspace_.Restore();
    if (best && IsThere(PathOf(task)) && !(may_replace_best_ && workspace_.HasHad(PathOf(task)))) {
      PrintLine("Moved the earlier best checkpoint to " +
                workspace_.SetAside({PathOf(task)}).string());
    }
    may_replace_best_ = may_replace_best_ || best;
  } catch (const Error& error) {
    return OnOutcome({error.what()});
  }
  std::packaged_task<Outcome()> write(
      [root = workspace_.root(), task, step, best, path = PathOf(task),
       kept = job().timed_checkpoints(), metric = job().keep_best(),
       metadata = CheckpointMetadata(*task.snapshot->plan, step, facts_)]() -> Outcome {
        const Stopwatch watch;
        Checkpoint checkpoint = ToCheckpoint(*task.snapshot->plan, task.snapshot->state);
        checkpoint.metadata = metadata;
        checkpoint.metadata.insert(task.snapshot->metadata.begin(), task.snapshot->metadata.end());
        if (best) AddBestRecord(metric, task.validation, checkpoint);
        try {
          best ? MarkBest(root) : MarkTimed(root, step, task.kind == Kind::kTimed);
          // A step's file that is there already holds this very state, and the job that made it.
          if (std::error_code absent; best || !std::filesystem::is_regular_file(path, absent)) {
            WriteCheckpoint(path, checkpoint);
          }
          File file(path, O_RDONLY);
          if (task.kind == Kind::kTimed) PruneTimed(root, kept);
          return {"", watch.seconds(), std::move(file)};
        } catch (const Error& error) {
          if (error.kind() == Error::Kind::kBadInput) throw;
          return {error.what()};
        }
      });
  writing_ = write.get_future();
  since_write_ = {};
  std::thread(std::move(write)).detach();
}

bool Checkpointer::IsWriting() {
  return writing_.valid() &&
         writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

bool Checkpointer::IsOverdue() {
  return since_write_.Seconds() > job().cluster().recovery().wait_seconds();
}

Checkpointer::~Checkpointer() {
  while (IsWriting() && !IsOverdue()) usleep(1000);
}

void Checkpointer::OnOutcome(Outcome outcome) {
  error_ = outcome.error;
  if (error_.empty()) {
    workspace_.NoteCheckpoint(PathOf(queue_.front()), std::move(outcome.file.value()));
    PrintLine("Saved " + PathOf(queue_.front()).string());
    queue_.pop_front();
    cost_seconds_ = gathering_seconds_ + outcome.seconds;
    retry_seconds_ = 0;
    return;
  }
  retry_seconds_ = std::clamp(2 * retry_seconds_, 1.0, kLongestRetrySeconds);
  since_error_ = {};
  PrintLine(fmt::format("Warning: {}. Trying again in {:g} s", error_, retry_seconds_));
}

void Checkpointer::Attend() {
  if (IsWriting()) {
    if (!IsOverdue()) return;
    throw RunFailed("the driver on host {} has been writing {} for the job's whole `wait_seconds`",
                    HostName(), PathOf(queue_.front()).string());
  }
  if (writing_.valid()) OnOutcome(writing_.get());
  // While the disk refuses, only the newest state and the best wait for it, or memory would fill.
  for (auto task = queue_.begin(); retry_seconds_ > 0 && task != queue_.end();) {
    const bool outdated = std::any_of(std::next(task), queue_.end(), [&](const Task& later) {
      return (later.kind == Kind::kBest) == (task->kind == Kind::kBest);
    });
    if (outdated && task->kind == Kind::kLasting) PrintLine("Gave up on " + PathOf(*task).string());
    task = outdated ? queue_.erase(task) : std::next(task);
  }
  if (!queue_.empty() && since_error_.seconds() >= retry_seconds_) Start();
}

void Checkpointer::Finish(double patience_seconds) {
  constexpr double kHastyRetrySeconds = 2;
  retry_seconds_ = std::min(retry_seconds_, kHastyRetrySeconds);
  const Stopwatch watch;
  for (Attend(); !queue_.empty(); Attend()) {
    if (StopSignals::Insistent()) throw Interrupted(SIGINT);
    if (!writing_.valid() && watch.seconds() > patience_seconds) throw RunFailed("{}", error_);
    usleep(1000);
  }
}

}  // namespace lionet
