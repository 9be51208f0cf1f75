// A job's folder: its checkpoints, metrics, process list and logs.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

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

// One entry of processes.json.
struct ProcessRecord {
  std::string role;  // "driver", "worker" or "server".
  int rank = 0;
  std::string host;
  int64_t pid = 0;
};

// <workspace>/checkpoint/step<N>.safetensors.
std::filesystem::path CheckpointPath(const std::filesystem::path& workspace, int64_t step);

// The steps that have a checkpoint, oldest first. Takes no lock and creates nothing.
std::vector<int64_t> CheckpointSteps(const std::filesystem::path& workspace);

// For the holder of the Workspace, on any thread. A timed checkpoint is one that may be pruned,
// which is to be said before it is written: one that is there already never becomes timed. Pruning
// removes all but the newest `kept` of them.
void MarkTimed(const std::filesystem::path& workspace, int64_t step, bool timed);
void PruneTimed(const std::filesystem::path& workspace, int kept);
// Says that best.safetensors is Lionet's own, and not a copy to which a user has given that name.
void MarkBest(const std::filesystem::path& workspace);

// The right to write a workspace, which one driver has at a time. The kernel drops the lock when
// its holder dies, and child processes do not inherit it.
class Workspace {
 public:
  // Creates the folders. Throws BadInput if it cannot, or if another driver is using them.
  explicit Workspace(const std::filesystem::path& root);

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path CheckpointPath(int64_t step) const;
  std::vector<int64_t> CheckpointSteps() const;
  std::filesystem::path BestCheckpointPath() const;

  // Logs are Lionet's own if their names start with "driver", "worker" or "server" and hold ".log".
  std::filesystem::path LogDir() const { return root_ / "log"; }

  // Removes the files that Lionet wrote, and no others.
  void Clear();

  // Starts the history again from `step`; call it with -1 before a fresh run. Later metrics are
  // dropped. Later checkpoints, whose steps are returned, move to SupersededDir(), so that none
  // is taken for the newest.
  std::vector<int64_t> RewindTo(int64_t step);
  std::filesystem::path SupersededDir() const;

  // Adds a line to metrics.jsonl, in place of any with the same phase and step.
  // If it throws, as on a full disk, the line is kept for the next call.
  void AppendMetrics(const MetricsLine& line);
  // A figure of each of a phase's lines before `step`.
  std::vector<double> History(const std::string& phase, const std::string& name,
                              int64_t step) const;

  // Replaces processes.json atomically.
  void WriteProcesses(const std::vector<ProcessRecord>& processes) const;

 private:
  template <typename Predicate>
  void KeepMetricsIf(Predicate keep);

  std::filesystem::path root_;
  File lock_;
  std::map<std::string, int64_t> last_step_;  // In metrics.jsonl, by phase.
  std::deque<MetricsLine> unwritten_;
};

}  // namespace lionet
