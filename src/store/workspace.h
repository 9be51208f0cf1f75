// A job's folder: its checkpoints, metrics, process list and logs.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/stopwatch.h"
#include "store/file.h"

namespace lionet {

// One report, as a line of metrics.jsonl.
struct MetricsLine {
  std::string phase;  // "train", "val" or "test".
  int64_t step = 0;
  int64_t samples = 0;                                 // How many the figures cover.
  std::vector<std::pair<std::string, double>> values;  // "loss", "accuracy", ..., in this order.
};

// One JSON object, without a line end. A value that is not finite becomes null.
std::string ToJson(const MetricsLine& line);
// The reverse, less such values. Nothing if the text is no such line.
std::optional<MetricsLine> ParseMetricsLine(const std::string& text);

// One entry of processes.json.
struct ProcessRecord {
  std::string role;  // "driver", "worker" or "server".
  int rank = 0;
  std::string host;
  int64_t pid = 0;
};

// <workspace>/checkpoint/step<N>.safetensors, and best.safetensors beside it. Where the checkpoint
// is there as a folder, they give that: step<N> and best.
std::filesystem::path CheckpointPath(const std::filesystem::path& workspace, int64_t step);
std::filesystem::path BestCheckpointPath(const std::filesystem::path& workspace);
// The folder that a checkpoint of either form lies in, and the best checkpoint there.
std::filesystem::path FolderHolding(const std::filesystem::path& checkpoint);
std::filesystem::path BestCheckpointBeside(const std::filesystem::path& checkpoint);

// The steps that have a checkpoint, oldest first. Takes no lock and creates nothing.
std::vector<int64_t> CheckpointSteps(const std::filesystem::path& workspace);

// For the holder of the Workspace, on any thread. A timed checkpoint is one that may be pruned,
// which is to be said before it is written: one that is there already never becomes timed. Pruning
// removes all but the newest `kept` of them.
void MarkTimed(const std::filesystem::path& workspace, int64_t step, bool timed);
void PruneTimed(const std::filesystem::path& workspace, int kept);
// Says that best.safetensors is Lionet's own, and not a copy to which a user has given that name.
void MarkBest(const std::filesystem::path& workspace);
bool IsBestMarked(const std::filesystem::path& workspace);

// The right to write a workspace, which one driver has at a time. The kernel drops the lock when
// its holder dies, and child processes do not inherit it.
class Workspace {
 public:
  // Creates the folders. Throws BadInput if it cannot, or if another driver is using them.
  explicit Workspace(std::filesystem::path root);

  // It changes if Restore finds another job there.
  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path CheckpointPath(int64_t step) const;
  std::vector<int64_t> CheckpointSteps() const;
  std::filesystem::path BestCheckpointPath() const;
  std::filesystem::path LogDir() const { return root_ / "log"; }
  std::filesystem::path MetricsPath() const { return root_ / "metrics.jsonl"; }
  std::filesystem::path ProcessesPath() const { return root_ / "processes.json"; }

  // The files that Lionet wrote in earlier runs, which Clear removes.
  std::vector<std::filesystem::path> OwnFiles() const;
  void Clear();

  // Moves checkpoints to checkpoint/superseded/ or, if that is in use, to a new folder in it, which
  // is named 2, 3 and so on. Returns the folder.
  std::filesystem::path SetAside(const std::vector<std::filesystem::path>& checkpoints);

  // Adds a line to metrics.jsonl, in place of any with the same phase and step.
  // If it throws, as on a full disk, the line is kept for the next call.
  void AppendMetrics(const MetricsLine& line);
  // With -1, all of them.
  void DropMetricsAfter(int64_t step);
  // A phase's lines, by step.
  std::map<int64_t, MetricsLine> History(const std::string& phase) const;

  // Replaces processes.json atomically.
  void WriteProcesses(const std::vector<ProcessRecord>& processes);

  // From now on, Restore looks after the workspace, and calls `on_restored` when it has acted.
  void Watch(std::function<void()> on_restored);
  // To be called before anything is written, and now and then. If the workspace or a vital part of
  // it has been removed, moved or replaced, makes it anew, with the metrics, the logs and the best
  // checkpoint. If another job has its place, that is in <workspace>-2, or the next free name.
  void Restore();
  // Takes note of a checkpoint that has just been written, as OpenFilesOf gives it. Without a
  // `step`, it is the best.
  void NoteCheckpoint(std::optional<int64_t> step, std::vector<File> files);
  // Whether it is a copy of a checkpoint that the workspace has had since it was opened.
  bool HasHad(const std::filesystem::path& checkpoint) const;

 private:
  std::filesystem::path CheckpointDir() const;
  template <typename Predicate>
  void KeepMetricsIf(Predicate keep);
  std::vector<std::filesystem::path> OwnLogs() const;

  // In workspace_recovery.cc.
  bool TryToLock(const std::filesystem::path& root);
  bool TryToSettleIn(const std::filesystem::path& root);
  bool IsIntact() const;
  void NotePresentCheckpoints();
  void KeepOpen(const std::filesystem::path& path);
  void KeepRecordsOpen();
  void RestoreBest();

  std::filesystem::path root_;
  std::filesystem::path first_root_;  // Absolute, in case the working directory goes too.
  std::optional<File> lock_;
  std::optional<File> checkpoint_dir_;
  std::map<std::string, int64_t> last_step_;  // In metrics.jsonl, by phase.
  std::deque<MetricsLine> unwritten_;

  std::function<void()> on_restored_;
  // By their paths in the workspace. An open file can still be read when it has lost its name.
  std::map<std::filesystem::path, File> kept_open_;
  std::vector<File> best_files_;  // Likewise, as OpenFilesOf gives them.
  Stopwatch since_opening_;
  std::optional<int64_t> newest_step_;  // Of the last checkpoint that was written.
  std::set<uint64_t> header_hashes_;    // Of the checkpoints that it has had.
  bool restoring_ = false;
};

}  // namespace lionet
