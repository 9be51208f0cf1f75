// The driver's side of a job's state: it has the processes load one, and learns of their snapshots.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "base/stopwatch.h"
#include "driver/cluster.h"
#include "train/state/state_io.h"

namespace lionet {

// Assembles the cluster, has each process load its part of the state, and has them all begin. With
// `held_step`, they begin from the servers' own state of that step, and load only frozen groups.
void BeginFrom(const JobState& state, const TrainingPlan& plan, Cluster& cluster,
               const std::filesystem::path& log_dir = {}, std::optional<int64_t> held_step = {});

// Throws, naming the file, unless each tensor of `before` that is also in `now` has its checksum.
void RequireUnchanged(const FileTensors& before, const FileTensors& now);

// The state of one step, in the host memory of its owners.
struct Snapshot {
  int64_t step = 0;
  std::set<int> owners{};
  Stopwatch since_start{};
};

// Tells when the owners' snapshots of a step cover the whole state.
class SnapshotCollector {
 public:
  // News of `known_step` and before is ignored.
  SnapshotCollector(const TrainingPlan& plan, int64_t known_step);

  // The snapshot that this news completes, if any.
  std::optional<Snapshot> Add(const wire::Header& header);

 private:
  int64_t trained_floats_ = 0;
  std::map<int64_t, std::pair<Snapshot, int64_t>> partial_;  // By step, with their floats so far.
  int64_t completed_step_;
};

}  // namespace lionet
