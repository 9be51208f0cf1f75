// A worker's side of a way of exchanging. It acts through hooks, which it puts into the worker's
// programs once, before they are captured. A way that adds no pause so costs a step nothing.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "train/exchange/clipper.h"
#include "train/exchange/frames.h"
#include "train/executable.h"
#include "train/process_context.h"

namespace lionet {

struct WorkerParts {
  ProcessContext& context;
  Buffer shared_values;  // The worker's copy of the servers' block.
  Action check_health;   // It waits for the device, and does not return if a step has diverged.
};

// The last pass of a training step. The functions give work for the device, to go into hooks.
struct LastPass {
  const Executable& executable;
  // The largest whole subtrees of the worker's micro-batches, and where each one's sum is left.
  std::vector<Range> subtrees;
  std::vector<Gradients> sums;
  // Completes some floats of those sums, once the pass has written its gradient of them.
  std::function<Action(Buffer Gradients::*block, Range floats)> merge;
  Range own_floats;  // The worker's own block.
  Action
      squares;  // Sums the squares of that block's gradient. Empty unless the update waits for it.
  Action update;  // Runs the finite guard, and updates that block.
};

class WorkerExchange {
 public:
  explicit WorkerExchange(ProcessContext& context) : context_(context) {}
  virtual ~WorkerExchange() = default;

  // The hooks that any program of the worker's nets needs.
  virtual Hooks NewHooks() { return {}; }
  // Adds what brings the step's parameters to its first pass.
  virtual void HookValues(const Executable& /*first*/, Hooks& /*hooks*/) {}
  // Adds what sends one pass's gradient, where those are streamed.
  virtual void HookStreams(const Executable& /*executable*/, const Pass& /*pass*/,
                           Hooks& /*hooks*/) {}
  // Adds what takes the step's gradients to their updates.
  virtual void HookGradients(const LastPass& pass, Hooks& hooks) = 0;

  // Returns when the worker may begin the step, for which the hooks then act.
  virtual void BeginStep(int64_t step) { step_ = step; }
  // Returns when the worker has all the parameters of `step`.
  virtual void AwaitValues(int64_t /*step*/) {}
  // Between steps: returns when the worker's nets compute with the weights that are evaluated, or
  // else again with those that train.
  virtual void UseModel(bool /*evaluated*/) {}
  // Values, or `taken`.
  virtual void OnServerMessage(const wire::Header& header, const ReceivedTensor& /*tensor*/) {
    WorkerExchange::OnMessage({header, Frame()});
  }
  virtual void OnMessage(const Message& message) {
    throw RunFailed("process {} sent an unexpected message", message.header.sender());
  }
  // For a new generation.
  virtual void Forget() { traffic_.Clear(); }

  // Every wait handles the messages, so a hosted server works while its worker waits for it.
  void WaitUntil(const std::function<bool()>& holds) {
    if (holds()) return;
    const Stopwatch watch;
    while (!holds()) context_.handle_messages(true);
    traffic_.set_waiting_seconds(traffic_.waiting_seconds() + watch.seconds());
  }
  // Since the last call.
  wire::Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 protected:
  ProcessContext& context() const { return context_; }
  int64_t step() const { return step_; }
  wire::Traffic& traffic() { return traffic_; }
  void CountBytes(uint64_t bytes) { traffic_.set_bytes(traffic_.bytes() + bytes); }

  // Ends the pass with the update of the worker's own block, if any norm is of that block alone.
  void HookUpdate(const LastPass& pass, Hooks& hooks) const {
    if (pass.squares) {
      hooks.Enqueue(pass.executable.end(), pass.squares);
      hooks.Enqueue(pass.executable.end(), [this] { context_.clipper.EnqueueFactor(); });
    }
    hooks.Enqueue(pass.executable.end(), pass.update);
  }

 private:
  ProcessContext& context_;
  int64_t step_ = 0;
  wire::Traffic traffic_;
};

}  // namespace lionet
