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
// updater's states, all of the range's size.
struct UpdateBlock {
  enum : int {
    kGradients,
    kRate,        // The step's numbers, of which the rate is the first.
    kVersion,     // Read; and written too, by an update in place.
    kNewVersion,  // Written by an update that is not in place.
    kChecks,      // Likewise: a float every kAlignment bytes, all finite if the new values are.
    kClipFactor,  // One float that scales the gradients, if the updater clips their norm.
    kHealthy,     // One float. Where it is 0, a guarded update changes nothing.
  };
};

class UpdateRule {
 public:
  // Throws if the job's updater or schedule is missing or unknown.
  explicit UpdateRule(const Job& job);

  // The rate, and then what the updater asks for with `each_step`.
  using StepNumbers = std::array<float, 17>;

  float Rate(int64_t step) const;
  StepNumbers NumbersAt(int64_t step) const;
  // Whether the updater's formula depends on how many updates it has made, as AdamW's does.
  bool counts_updates() const { return !each_step_.empty(); }
  bool clips_norm() const { return conf_.has_clip_norm(); }
  const std::vector<std::string>& state_names() const { return state_names_; }

  // `range` is in floats of the holder's block, and starts on a multiple of kAlignment bytes.
  Graph BuildGraph(const ShardIndex& shards, int holder, Range range, bool in_place,
                   bool guarded = false) const;

 private:
  const UpdaterProto& conf_;
  const Updater& updater_;
  const Schedule& schedule_;
  LRGenProto rate_conf_;
  int64_t first_step_;  // The updater counts its updates from here.
  std::vector<std::function<double(int64_t)>> each_step_;
  std::vector<std::string> state_names_;
};

// The bytes of an update graph's kChecks block.
uint64_t CheckBytes(const Graph& update);

}  // namespace lionet
