// The newest whole state of a job, and the checkpoints that are made of its states. Files are
// written in the background, one at a time, and a failed write is tried again.
#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/awake_watch.h"
#include "driver/initial_state.h"
#include "store/workspace.h"

namespace lionet {

// A state with the model that gives its layout, which changes when workers come or go.
struct Snapshot {
  std::shared_ptr<const TrainingPlan> plan;
  JobState state;
  std::map<std::string, std::string> metadata{};  // Beyond that of CheckpointMetadata.
};

class Checkpointer {
 public:
  enum class Kind {
    kTimed,    // Pruned once there are newer ones.
    kLasting,  // Never removed.
    kBest,
  };

  Checkpointer(Workspace& workspace, RunFacts facts, Snapshot first);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  // Waits for the write in hand.
  ~Checkpointer();

  const Snapshot& newest() const { return *newest_; }
  int64_t newest_step() const { return newest_->state.step; }

  // The newest state from now on, which took `seconds` to gather. It is not yet written.
  void Take(Snapshot snapshot, double seconds = 0);
  // Has the newest state written, unless it has been as that kind or a more lasting one.
  void Write(Kind kind);
  // For a workspace that has lost its files: writes the newest state again, and asks for a newer.
  void WriteAgain();

  // Whether best.safetensors has no known figure, so that nothing can be compared with it.
  bool BestNeedsValidation() const { return best_needs_validation_; }
  void SetBestValidation(const std::optional<MetricsLine>& line);
  // Under `keep_best`. The state of its step may come before or after it.
  void OnValidation(const MetricsLine& line);

  // Whether it is time to gather a state for a timed checkpoint.
  bool TimedDue() const;
  // Whether states come faster than the disk takes them.
  bool Backlogged() const { return queue_.size() > 2 && retry_seconds_ == 0; }

  // Notes a write that has ended, and starts the next. Throws if a state is not finite, or if the
  // disk hangs.
  void Attend();
  // Returns when all is written. Throws if the disk has refused for `patience_seconds`.
  void Finish(double patience_seconds);

 private:
  struct Task {
    std::shared_ptr<const Snapshot> snapshot;
    Kind kind;
    MetricsLine validation{};  // For the best.
  };
  struct Outcome {
    std::string error;  // Empty if the file is written.
    double seconds = 0;
    std::optional<File> file{};
  };

  const JobProto& job() const { return newest_->plan->job().proto(); }
  std::filesystem::path PathOf(const Task& task) const;
  void Start();
  bool IsWriting();
  bool IsOverdue();
  void OnOutcome(Outcome outcome);
  void MatchBest();

  Workspace& workspace_;
  RunFacts facts_;
  std::shared_ptr<const Snapshot> newest_;
  std::optional<Kind> newest_written_;
  double gathering_seconds_ = 0;
  double cost_seconds_ = 0;  // Of the last checkpoint.
  Stopwatch since_checkpoint_;
  bool wants_newer_ = false;

  std::optional<MetricsLine> best_;
  bool best_needs_validation_ = false;
  // Whether the file there now was chosen by the job's `keep_best`. Any other is set aside.
  bool may_replace_best_ = false;
  // Each step's validation, if that was the best so far.
  std::map<int64_t, std::optional<MetricsLine>> verdicts_;
  std::map<int64_t, std::shared_ptr<const Snapshot>> candidates_;

  std::deque<Task> queue_;  // The first is the one being written.
  std::string error_;       // Of the last write.
  double retry_seconds_ = 0;
  Stopwatch since_error_;
  std::future<Outcome> writing_;
  AwakeWatch since_write_;
};

}  // namespace lionet
