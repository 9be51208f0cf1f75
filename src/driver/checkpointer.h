// Turns the owners' snapshots into checkpoints, one at a time, and knows the newest state on disk.
//
// For each, the driver makes a draft of the full size, and the owners write their ranges into it.
// A thread of the driver then adds the tensors that no snapshot has, reads all back for the
// checksums, and commits the file. A folder takes its frozen files from the checkpoint before. A
// write that fails is tried again.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/stopwatch.h"
#include "driver/initial_state.h"
#include "store/workspace.h"

namespace lionet {

class Checkpointer {
 public:
  enum class Kind {
    kTimed,    // Pruned once there are newer ones.
    kLasting,  // Never removed.
    kBest,
  };

  // `plan` is the caller's own pointer, which changes when workers come or go. `metadata`, here
  // and in Take, is what a checkpoint of that state records beyond CheckpointMetadata.
  Checkpointer(Workspace& workspace, Cluster& cluster,
               const std::shared_ptr<const TrainingPlan>& plan, RunFacts facts, JobState first,
               Metadata metadata);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  // Waits for the write in hand.
  ~Checkpointer();

  // The newest state that is in files, or else the first. The files stay open, so it outlasts their
  // names.
  const JobState& saved() const { return saved_->state; }
  // That state's step, or a newer snapshot's.
  int64_t newest_step() const { return newest_->state.step; }
  // No state that the job schedules up to this step has been lost with its owner.
  int64_t complete_until() const { return complete_until_; }

  // The newest state from now on. Unless it is to be written, the next Attend releases it.
  void Take(const Snapshot& snapshot, Metadata metadata);
  // Has the newest state written, unless it has been as that kind or a more lasting one.
  void Write(Kind kind);
  // For a workspace that has lost its files: writes the newest state again, and asks for a newer.
  void WriteAgain();

  // Whether best.safetensors has no known figure, so that nothing can be compared with it.
  bool BestNeedsValidation() const { return best_needs_validation_; }
  void SetBestValidation(const std::optional<MetricsLine>& line);
  // Under `keep_best`. The state of its step may come before or after it.
  void OnValidation(const MetricsLine& line);

  // Whether it is time for the snapshot of a timed checkpoint.
  bool TimedDue() const;

  // Notes a write that has ended, and starts the next. Throws if a state is not finite, if frozen
  // weights have changed on disk, or if the disk hangs.
  void Attend();
  // Whether the driver's thread is at work on a checkpoint. No message tells of its end.
  bool IsCommitting() const;
  // An owner's Written, or a frame of its snapshot.
  void OnMessage(const Message& message);

  // These two call `listen` while they wait for owners, which must lead to OnMessage. The first
  // returns when the snapshots are written or the disk has refused. The second returns when all is
  // written, and throws if the disk has refused for `patience_seconds`.
  void WriteSnapshots(const std::function<void()>& listen);
  void Finish(const std::function<void()>& listen, double patience_seconds);
  // After a halt and WriteSnapshots: gives up the snapshots that are left, whole or not.
  void DropSnapshots();

 private:
  struct Source {
    JobState state;
    Metadata metadata;
    std::set<int> owners{};  // Of its snapshot. None once it is in files.
    Stopwatch since_snapshot{};
    std::optional<Kind> written{};
  };
  struct Task {
    std::shared_ptr<Source> source;
    Kind kind;
    MetricsLine validation{};  // For the best.
  };
  // While the owners write.
  struct Draft {
    std::shared_ptr<CheckpointDraft> file;
    std::unique_ptr<StateIo> io;  // For the frames of owners on other hosts.
    std::set<int> awaited;
    int generation = 0;
    std::string error{};
  };
  struct Outcome {
    std::string error;  // Empty if the file is written.
    std::vector<File> files{};
    std::optional<FileTensors> tensors{};  // Absent if the file was there already.
    std::string damage{};                  // To the frozen files of a folder.
  };

  const JobProto& job() const { return plan_->job().proto(); }
  std::filesystem::path PathOf(const Task& task) const;
  void Start();
  // `draft` is null if the file is there already.
  void Commit(std::shared_ptr<CheckpointDraft> draft);
  void Wait(const std::function<void()>& listen);
  bool IsOverdue();
  Outcome TakeOutcome();
  void OnOutcome(Outcome outcome);
  void MatchBest();
  // Of those that are still in their owners' memory alone.
  void DropSnapshotsIf(const std::function<bool(const Source&)>& is_dropped);
  bool IsLost(const Source& source) const;
  void Release();
  void OrderRelease(int64_t step, const std::set<int64_t>& kept);

  Workspace& workspace_;
  Cluster& cluster_;
  const std::shared_ptr<const TrainingPlan>& plan_;
  RunFacts facts_;
  std::shared_ptr<Source> saved_;
  std::shared_ptr<Source> newest_;
  int64_t complete_until_;
  int64_t taken_step_ = -1;                                 // Of this generation's last snapshot.
  std::pair<int64_t, std::set<int64_t>> released_{-1, {}};  // As last ordered.
  double cost_seconds_ = 0;                                 // Of the last checkpoint.
  Stopwatch since_checkpoint_;
  bool wants_newer_ = false;

  std::optional<MetricsLine> best_;
  bool best_needs_validation_ = false;
  // Whether the file there now was chosen by the job's `keep_best`. Any other is set aside.
  bool may_replace_best_ = false;
  // Each step's validation, if that was the best so far.
  std::map<int64_t, std::optional<MetricsLine>> verdicts_;
  std::map<int64_t, std::shared_ptr<Source>> candidates_;

  std::deque<Task> queue_;  // The first is the one being written.
  std::string error_;       // Of the last write.
  double retry_seconds_ = 0;
  Stopwatch since_error_;
  std::optional<Draft> draft_;
  std::future<Outcome> committing_;
  AwakeWatch since_write_;
};

}  // namespace lionet
