// One worker's copy or share of the model on its device, with each of its passes captured once.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "train/exchange/exchange.h"
#include "train/exchange/tree_sum.h"
#include "train/worker/finite_guard.h"
#include "train/worker/phase_runner.h"

namespace lionet {

class Replica {
 public:
  Replica(ProcessContext& context, Exchange& exchange, Clipper& clipper);

  bool Runs(Phase phase) const { return runners_.contains(phase); }
  PhaseRunner& runner(Phase phase) { return runners_.at(phase); }

  // Forgets the metrics and any divergence. The next step is `step`.
  void Begin(int64_t step);
  // The first step whose loss, or gradient of the worker's own parameters, was not finite. Those
  // parameters are still as they were before it. It waits for the device.
  std::optional<int64_t> DivergedAt() { return guard_ ? guard_->DroppedAt() : std::nullopt; }
  // The step that the worker's own parameters have reached, if it trains. It waits for the device.
  std::optional<int64_t> UpdatedUntil() {
    return guard_ ? std::optional(guard_->HealthyUntil()) : std::nullopt;
  }

  // Runs a pass that has been fed. In training, the first pass waits for each bucket of `step` at
  // its first use; the last sends each bucket's gradient after its last use, and updates the
  // worker's own parameters.
  void Run(Phase phase, size_t pass, int64_t step);

  // The parameters that this worker trains itself, with their updater state, and its frozen groups.
  const HeldRange& own() const { return own_; }
  const std::vector<HeldRange>& frozen() const { return frozen_; }
  // A net's blocks, with those of the parameters' values bound.
  Blocks ParameterBlocks() const;

  std::vector<KernelTime> Profile();

 private:
  // A sum of this worker's gradients over one subtree.
  struct Gradients {
    Buffer shared;
    Buffer own;
  };

  Blocks Bind(const PhaseRunner::Compiled& compiled, const Gradients& gradients) const;
  Blocks UpdateBlocks(Buffer feed) const;
  void CompileUpdate();
  void EnqueueUpdate(Buffer feed);
  void AwaitNorm();
  void CaptureEvaluation(Phase phase);
  void CaptureTraining();
  // `depth` is where the pass leaves its gradient, `subtrees` the stack after its merges.
  void CaptureTrainingPass(size_t index, size_t depth, const std::vector<Range>& subtrees);

  // What adds down the stack from `depth`, until `kept` are left, for these floats of each entry.
  std::function<void()> Merger(Buffer Gradients::*block, Range floats, size_t depth, size_t kept);
  void AddPushes(const Program& program, size_t depth, const std::vector<Range>& subtrees,
                 Pauses& pauses);
  void AddAllReduces(const Program& program, size_t depth, Pauses& pauses);

  const TrainingPlan& plan_;
  Device& device_;
  Exchange& exchange_;
  Clipper& clipper_;
  int own_block_;
  Adder adder_;
  int64_t own_floats_;
  HeldRange own_;
  std::vector<HeldRange> frozen_;  // The shared group, and this worker's own.
  std::unique_ptr<Program> own_update_;
  std::function<void(Buffer gradient)> enqueue_squares_;
  std::optional<FiniteGuard> guard_;
  std::vector<Gradients> stack_;
  std::map<Phase, PhaseRunner> runners_;
  std::map<Phase, std::vector<std::function<void()>>> captured_;
  int64_t step_ = 0;
};

}  // namespace lionet
