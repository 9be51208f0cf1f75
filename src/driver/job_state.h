// A job's parameters and updater state in the driver's memory, between checkpoints, which hold
// whole tensors by name, and processes, which hold flat blocks.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/stopwatch.h"
#include "comm/endpoint.h"
#include "store/checkpoint.h"
#include "train/training_plan.h"

namespace lionet {

class Cluster;

struct JobState {
  // All zeros.
  JobState(const TrainingPlan& plan, int64_t step);

  int64_t step;
  std::map<int, std::vector<std::vector<float>>> blocks;  // By holder, then slot.
};

// Whether a stored tensor can be a parameter of the wanted shape.
bool FitsShape(Shape stored, Shape wanted);
// Null if the checkpoint lacks it. Throws, naming `source`, unless it fits and is finite.
const StoredTensor* FindTensor(const Checkpoint& checkpoint, const std::string& source,
                               const std::string& name, const Shape& shape);

// Loads each parameter that the checkpoint has, and returns their names. With `updater_state`, that
// is loaded too. Throws as FindTensor does.
std::set<std::string> LoadParameters(const TrainingPlan& plan, const Checkpoint& checkpoint,
                                     const std::string& source, bool updater_state,
                                     JobState& state);

void InitializeParameter(const TrainingPlan& plan, const Parameter& parameter, JobState& state);

// Without metadata. Throws if a number is not finite.
Checkpoint ToCheckpoint(const TrainingPlan& plan, const JobState& state);

// For the same job on another number of workers.
JobState LaidOutAnew(const JobState& state, const TrainingPlan& from, const TrainingPlan& to);

// Assembles the cluster, gives each process its part of the state, and has them all begin from it.
void BeginFrom(const JobState& state, const TrainingPlan& plan, Cluster& cluster,
               const std::filesystem::path& log_dir = {});

// Puts the states of several steps together from the frames that their holders send.
class StateCollector {
 public:
  // Frames of `known_step` and before are ignored.
  StateCollector(const TrainingPlan& plan, int64_t known_step)
      : plan_(plan), completed_step_(known_step) {}

  // The state that this frame completes, if any. A frame that has come before is ignored.
  std::optional<JobState> Add(const Message& message);
  // From the first to the last frame of that state.
  double gathering_seconds() const { return gathering_seconds_; }

 private:
  struct Partial {
    JobState state;
    std::set<std::tuple<int, int, int64_t>> frames;
    int64_t missing_floats;
    Stopwatch since_first;
  };

  const TrainingPlan& plan_;
  std::map<int64_t, Partial> partial_;
  int64_t completed_step_;
  double gathering_seconds_ = 0;
};

}  // namespace lionet
