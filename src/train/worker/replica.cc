#include "train/worker/replica.h"

#include <algorithm>

#include "train/exchange/exchange.h"
#include "train/exchange/frames.h"

namespace lionet {

Replica::Replica(const TrainingPlan& plan, int worker, Device& device)
    : plan_(plan), device_(device), adder_(device) {
  const auto hold = [&](ParameterGroup group, int slots) {
    const int64_t floats = plan.table().BlockSize(group);
    const char* what = slots > 1 ? "the parameters and their updater state" : "the parameters";
    return HeldRange{group, {0, floats}, device.Allocate(group.Bytes(floats) * slots, what)};
  };
  const int holder = plan.exchange().OwnHolder(worker);
  own_ = hold({holder}, plan.slots());
  parameters_ = {hold({kServers}, 1).version, own_.version};
  for (const auto& [group, size] : plan.table().block_sizes()) {
    if (!group.frozen || (group.holder != kServers && group.holder != holder)) continue;
    parameters_.frozen[group] = frozen_.emplace_back(hold(group, 1)).version;
  }
  stack_.resize(plan.Has(kTrain) ? StackDepth(plan.Passes(kTrain, worker)) : 0);
  for (Gradients& sum : stack_) {
    sum = {hold({kServers}, 1).version, hold({holder}, 1).version};
  }

  // No two passes run at once, so all phases share one arena.
  const uint64_t before = device.allocated_bytes();
  const auto arena = std::make_shared<Arena>();
  for (const Phase phase : plan.phases()) {
    const std::vector<Pass> passes = plan.Passes(phase, worker);
    if (passes.empty()) continue;
    runners_.try_emplace(phase, phase, passes, device,
                         Executable::Options{parameters_, passes[0].part, arena});
  }
  arena->Allocate(device);
  batch_bytes_ = device.allocated_bytes() - before;
}

void Replica::Capture(WorkerExchange& exchange, Clipper& clipper) {
  for (auto& [phase, runner] : runners_) {
    if (phase == kTrain) {
      CaptureTraining(exchange, clipper);
      continue;
    }
    for (size_t pass = 0; pass < runner.passes().size(); ++pass) {
      runner.CaptureNext(exchange.NewHooks());
    }
  }
}

// Each pass leaves its gradient on top of a stack, and the top two are added whenever they are
// siblings. What is left at the end are the largest whole subtrees of this worker's micro-batches.
void Replica::CaptureTraining(WorkerExchange& exchange, Clipper& clipper) {
  PhaseRunner& training = runner(kTrain);
  const std::span<const Pass> passes = training.passes();
  for (size_t pass = 0, top = 0; pass < passes.size(); ++pass) {
    const Executable& executable = training.executable(pass);
    const std::vector<Range> subtrees = SubtreesOf(passes.first(pass + 1));
    const auto merge = std::bind_front(&Replica::Merger, this, top, subtrees.size());
    Hooks hooks = exchange.NewHooks();
    if (pass == 0) exchange.HookValues(executable, hooks);
    if (pass + 1 < passes.size()) {
      const Range shared_floats{0, plan_.table().BlockSize({kServers})};
      hooks.Enqueue(executable.end(), merge(&Gradients::own, own_.floats));
      hooks.Enqueue(executable.end(), merge(&Gradients::shared, shared_floats));
    } else {
      LastPass last{executable, subtrees, stack_, merge, own_.floats, {}, CompileUpdate(clipper)};
      if (update_ && clipper.active()) {
        last.squares =
            std::bind_front(clipper.CompileSquares(own_.group.holder, own_.floats), stack_[0].own);
      }
      exchange.HookGradients(last, hooks);
    }
    training.CaptureNext(std::move(hooks), stack_[top]);
    top = subtrees.size();
  }
}

Action Replica::Merger(size_t top, size_t kept, Buffer Gradients::*block, Range floats) {
  if (top >= kept) adder_.Prepare(floats.size() * sizeof(float));
  return [this, top, kept, block, floats] {
    for (size_t i = top; i >= kept; --i) {
      adder_.Add(Floats(stack_[i - 1].*block, floats), Floats(stack_[i].*block, floats));
    }
  };
}

Action Replica::CompileUpdate(const Clipper& clipper) {
  const PhaseRunner& training = runner(kTrain);
  std::vector<Buffer> watched = training.metric_blocks();
  if (own_.floats.size() > 0) {
    update_.emplace(device_, plan_.rule().value().BuildGraph(plan_.shards(), own_.group.holder,
                                                             own_.floats, true, true));
    watched.push_back(clipper.active() ? clipper.factor() : stack_[0].own);
  }
  guard_.emplace(device_, watched);
  const Buffer rate = training.executable(training.passes().size() - 1).feed();  // It opens so.
  update_blocks_ = {stack_[0].own, rate, own_.version, {}, {}, clipper.factor(), guard_->healthy()};
  return [this] {
    guard_->Enqueue();
    if (update_) update_->Enqueue(update_blocks_);
  };
}

void Replica::Begin(int64_t step) {
  for (auto& entry : runners_) entry.second.Reset();
  if (guard_) guard_->Reset(step);
}

std::vector<KernelTime> Replica::Profile() {
  std::vector<KernelTime> times = runner(kTrain).executable(0).Profile(stack_[0]);
  std::ranges::copy(guard_.value().Profile(), std::back_inserter(times));
  if (update_) std::ranges::copy(update_->Profile(update_blocks_), std::back_inserter(times));
  return times;
}

}  // namespace lionet
