// The graph of one update, over a range of a flat parameter block.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "lionet/updater.h"
#include "net/shard_index.h"

namespace lionet {

// The blocks of an update graph. A *version* is the range's values followed by each of the
// updater's states, all of the range's size. Those are its *slots*.
struct UpdateBlock {
  enum : int {
    kGradients,
    kRate,        // The step's numbers, of which the rate is the first.
    kVersion,     // Read; and written too, by an update in place.
    kNewVersion,  // Written by an update that is not in place.
    kChecks,      // Likewise: a float every kAlignment bytes, all finite if the new values are.
    kClipFactor,  // One float on the gradients, if they are clipped or unscaled. 0 skips the step.
    kHealthy,     // One float. Where it is 0, a guarded update changes nothing.
  };
};

class UpdateRule {
 public:
  // Throws if the job's updater or schedule is missing or unknown.
  explicit UpdateRule(const Job& job, bool scales_loss = false);

  // Throws if the updater's settings do not suit these parameters.
  void Check(const ParameterTable& table) const;

  // The rate, what the updater asks for with `each_step`, and the moving average's decay.
  using StepNumbers = std::array<float, 18>;

  float Rate(int64_t step) const;
  StepNumbers NumbersAt(int64_t step) const;
  // Whether the updater's formula depends on how many updates it has made, as AdamW's does.
  bool counts_updates() const { return !each_step_.empty(); }
  bool clips_norm() const { return conf_.has_clip_norm(); }
  // Of the slots from 1 on. Any moving average of the weights is the last.
  const std::vector<std::string>& state_names() const { return state_names_; }
  // The slot of the weights that are evaluated and used: their moving average, or else 0.
  int model_slot() const {
    return conf_.has_moving_average() ? static_cast<int>(state_names_.size()) : 0;
  }
  // Whether the parameter has anything in that slot, from 1 on.
  bool Uses(const Parameter& parameter, int slot) const;

  // Whether the updater needs all of the parameter at once, on one owner.
  bool TakesWhole(const Parameter& parameter) const;
  // The place nearest to `floats` at which the holder's block may be cut, in whole kAlignments.
  int64_t NearestCut(const ShardIndex& shards, int holder, int64_t floats) const;

  // `range` is in floats of the holder's block, and lies between two such places.
  Graph BuildGraph(const ShardIndex& shards, int holder, Range range, bool in_place,
                   bool guarded = false) const;

 private:
  // What the updater asks for, for one kind of run.
  struct Needs {
    std::vector<int> slots;
    size_t first_number = 0;  // In `each_step_`.
  };
  // Neighbouring parameters that are updated alike, and so by one kernel.
  struct Run {
    Range range;
    const Parameter* like;
  };

  Needs DryRun(bool of_matrix);
  std::vector<Run> Runs(const ShardIndex& shards, int holder, Range range) const;
  // The factor of the schedule's rate.
  float RateScale(const Parameter& parameter) const;
  // Replaces the values and states of a run of parameters like this one. `numbers` are the step's.
  void ApplyUpdater(const Parameter& like, Value gradient, const std::vector<Value>& numbers,
                    std::vector<Value>& version) const;

  const Job& job_;
  const UpdaterProto& conf_;
  const Updater& updater_;
  const Schedule& schedule_;
  LRGenProto rate_conf_;
  int64_t first_step_;  // The updater counts its updates from here.
  bool scales_loss_;  // Whether gradients come multiplied by the loss scale: see net/loss_scale.h.
  std::vector<std::function<double(int64_t)>> each_step_;
  std::vector<std::string> state_names_;
  bool asks_for_matrices_ = false;
  Needs flat_needs_;
  Needs matrix_needs_;
};

// The bytes of an update graph's kChecks block.
uint64_t CheckBytes(const Graph& update);

}  // namespace lionet
