// One worker's copy or share of the model on its device: its parameters, its gradients and the
// compiled nets of every phase. It knows nothing of messages, which come in through hooks.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "train/exchange/tree_sum.h"
#include "train/exchange/worker_exchange.h"
#include "train/worker/finite_guard.h"
#include "train/worker/phase_runner.h"

namespace lionet {

class Replica {
 public:
  // Allocates and compiles. On a DryRunDevice, that is all that it can do.
  Replica(const TrainingPlan& plan, int worker, Device& device);
  // Captures every pass, with the exchange's hooks and the update of the worker's own parameters.
  void Capture(WorkerExchange& exchange, Clipper& clipper);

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

  // The parameters that this worker trains itself, with their updater state, and its frozen groups.
  const HeldRange& own() const { return own_; }
  const std::vector<HeldRange>& frozen() const { return frozen_; }
  const ParameterBuffers& parameters() const { return parameters_; }
  // How much of its memory is for activations, feeds and the nets' other results.
  uint64_t batch_bytes() const { return batch_bytes_; }

  std::vector<KernelTime> Profile();

 private:
  void HoldParameters(int worker);
  void HoldGradients(int worker);
  void CaptureTraining(WorkerExchange& exchange, Clipper& clipper);
  // Returns what enqueues the finite guard and the update.
  Action CompileUpdate(const Clipper& clipper);
  // What adds down the stack from entry `top`, until `kept` are left, for these floats of each.
  Action Merger(size_t top, size_t kept, Buffer Gradients::*block, Range floats);

  const TrainingPlan& plan_;
  Device& device_;
  HeldRange own_;
  std::vector<HeldRange> frozen_;  // The shared groups, and this worker's own.
  ParameterBuffers parameters_;
  std::vector<Gradients> stack_;  // The sums of this step's passes so far, one for each subtree.
  std::map<Phase, PhaseRunner> runners_;
  uint64_t batch_bytes_ = 0;
  Adder adder_;
  std::optional<FiniteGuard> guard_;
  std::optional<Program> update_;
  Blocks update_blocks_;
};

}  // namespace lionet
