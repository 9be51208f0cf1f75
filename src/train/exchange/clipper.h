// The factor on a step's gradient, which clips its global norm and undoes the loss scale. Each of
// the model's norm parts has its squares summed where its gradient is whole. Whoever updates
// parameters gathers those sums, and adds them up in the order of the parts, so the factor has the
// same bits on any number of servers, and all agree on skipping a step.
//
// The loss scale (net/loss_scale.h) goes round as one more part, the last. Its "sum" is the scale
// of that step, or NaN if the loss was not finite.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/program.h"
#include "train/process_context.h"

namespace lionet {

// What the sums say of a step's gradient.
struct GradientSize {
  float norm = 0;  // Unscaled, and before clipping.
  std::optional<float> loss_scale;

  // As opposed to an overflow, which a lower scale may cure.
  bool Diverges() const;
};

class Clipper {
 public:
  // Idle unless updates wait for the norm: see Buckets::norm_parts.
  explicit Clipper(ProcessContext& context);

  bool active() const { return factor_program_ != nullptr; }
  // One float: min(1, clip_norm / norm) / the loss scale. If the norm is not finite, it is NaN
  // where the step diverges, and else 0.
  Buffer factor() const { return factor_; }

  // The parts within `floats` of a holder's block.
  std::vector<int> PartsWithin(int holder, Range floats) const;
  // What enqueues their sums, given a worker group's gradient of those floats, and their values.
  using EnqueueSquares = std::function<void(int group, Buffer gradient, Buffer values)>;
  EnqueueSquares CompileSquares(int holder, Range floats);
  // Once all of the group's sums are on this device.
  void EnqueueFactor(int group = 0) { factor_program_->Enqueue({SumsOf(group), factor_}); }

  // Tells all who update, the group's first worker and this process the sums that have just been
  // enqueued.
  void Share(int group, int64_t step, const std::vector<int>& parts);
  void OnSquares(const wire::Squares& squares);
  // If every sum of that step has come, enqueues its factor.
  bool TryFactor(int group, int64_t step);
  // Called with the group whenever a step's last sum comes.
  void WhenComplete(std::function<void(int group)> action) { when_complete_ = std::move(action); }

  // For one who is told the sums. It waits for them.
  GradientSize Size(int group, int64_t step);

  // For a new generation.
  void Forget() { tallies_.clear(); }

 private:
  Buffer SumsOf(int group) const { return sums_[group % sums_.size()]; }
  // Nothing until every sum of that step has come.
  std::optional<std::vector<float>> SharedSums(int group, int64_t step) const;

  ProcessContext& context_;
  const TrainingPlan& plan_;
  std::vector<NormPart> parts_;
  std::vector<Buffer> sums_;  // For each worker group of a server group.
  Buffer factor_;
  std::unique_ptr<Program> factor_program_;
  std::map<std::pair<int, int64_t>, std::map<int, float>> tallies_;  // By group and step, and part.
  std::function<void(int)> when_complete_;
};

}  // namespace lionet
