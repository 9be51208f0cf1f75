#include "driver/checkpointer.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <thread>

#include "base/fail.h"
#include "comm/network.h"
#include "launch/console.h"
#include "launch/stop_signals.h"

namespace lionet {
namespace {

// The most of the time that timed checkpoints may take, even if training stood still for them.
constexpr double kLargestShare = 0.03;
constexpr double kLongestRetrySeconds = 60;

}  // namespace

Checkpointer::Checkpointer(const Workspace& workspace, RunFacts facts, Snapshot first)
    : workspace_(workspace), facts_(std::move(facts)) {
  Take(std::move(first));
  // The validation of this very step is judged anew only if the run repeats it.
  const int64_t step = newest_step();
  const bool repeats = step >= job().train_steps() || BestAtStake(*newest_->model, step);
  for (const double figure :
       workspace.History("val", job().keep_best(), step + (repeats ? 0 : 1))) {
    if (Beats(figure)) best_ = figure;
  }
}

void Checkpointer::Take(Snapshot snapshot, double seconds) {
  if (!newest_ || snapshot.state.step != newest_step()) newest_written_.reset();
  newest_ = std::make_shared<const Snapshot>(std::move(snapshot));
  gathering_seconds_ = seconds;
  if (BestAtStake(*newest_->model, newest_step())) candidates_[newest_step()] = newest_;
  MatchBest();
}

void Checkpointer::Write(Kind kind) {
  if (newest_written_ && *newest_written_ >= kind) return;
  newest_written_ = kind;
  since_checkpoint_ = {};
  queue_.push_back({newest_, kind});
}

bool Checkpointer::Beats(double figure) const {
  if (!std::isfinite(figure)) return false;
  return !best_ || (job().keep_best() == "loss" ? figure < *best_ : figure > *best_);
}

void Checkpointer::OnValidation(const MetricsLine& line) {
  for (const auto& [name, figure] : line.values) {
    if (name != job().keep_best()) continue;
    const bool beats = Beats(figure);
    if (beats) best_ = figure;
    verdicts_[line.step] = verdicts_[line.step] || beats;
    if (line.step == newest_step()) candidates_[line.step] = newest_;
    MatchBest();
  }
}

void Checkpointer::MatchBest() {
  for (const auto& [step, snapshot] : std::map(candidates_)) {
    const auto verdict = verdicts_.find(step);
    if (verdict == verdicts_.end()) continue;
    if (verdict->second) queue_.push_back({snapshot, Kind::kBest});
    candidates_.erase(candidates_.begin(), candidates_.upper_bound(step));
    verdicts_.erase(verdicts_.begin(), std::next(verdict));
  }
}

bool Checkpointer::TimedDue() const {
  const double interval = job().checkpoint_seconds();
  return interval > 0 && (queue_.empty() || retry_seconds_ > 0) &&
         since_checkpoint_.seconds() > std::max(interval, cost_seconds_ / kLargestShare);
}

std::filesystem::path Checkpointer::PathOf(const Task& task) const {
  return task.kind == Kind::kBest ? workspace_.BestCheckpointPath()
                                  : workspace_.CheckpointPath(task.snapshot->state.step);
}

// The thread is detached, and owns what it writes, so that a disk which hangs can be left behind.
void Checkpointer::Start(const Task& task) {
  const int64_t step = task.snapshot->state.step;
  std::packaged_task<Outcome()> write(
      [root = workspace_.root(), task, step, path = PathOf(task), kept = job().timed_checkpoints(),
       metadata = CheckpointMetadata(*task.snapshot->model, step, facts_)]() -> Outcome {
        const Stopwatch watch;
        Checkpoint checkpoint = ToCheckpoint(*task.snapshot->model, task.snapshot->state);
        checkpoint.metadata = metadata;
        try {
          task.kind == Kind::kBest ? MarkBest(root)
                                   : MarkTimed(root, step, task.kind == Kind::kTimed);
          WriteCheckpoint(path, checkpoint);
          if (task.kind == Kind::kTimed) PruneTimed(root, kept);
        } catch (const Error& error) {
          if (error.kind() == Error::Kind::kBadInput) throw;
          return {error.what()};
        }
        return {"", watch.seconds()};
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

void Checkpointer::OnOutcome(const Outcome& outcome) {
  error_ = outcome.error;
  if (error_.empty()) {
    Say("Saved " + PathOf(queue_.front()).string());
    queue_.pop_front();
    cost_seconds_ = gathering_seconds_ + outcome.seconds;
    retry_seconds_ = 0;
    return;
  }
  retry_seconds_ = std::clamp(2 * retry_seconds_, 1.0, kLongestRetrySeconds);
  since_error_ = {};
  Say(fmt::format("Warning: {}. Trying again in {:g} s", error_, retry_seconds_));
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
    if (outdated && task->kind == Kind::kLasting) Say("Gave up on " + PathOf(*task).string());
    task = outdated ? queue_.erase(task) : std::next(task);
  }
  if (!queue_.empty() && since_error_.seconds() >= retry_seconds_) Start(queue_.front());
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
