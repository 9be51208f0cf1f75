#include "train/worker/replica.h"

#include <algorithm>

#include "train/exchange/exchange.h"
#include "train/exchange/frames.h"
#include "train/weight_layout.h"

namespace lionet {
namespace {

// The units whose gradients are streamed, in the order in which backward completes them. Every
// worker must have the same order, so it is taken from one net, before any pass has changed it.
std::vector<Streaming::Sent> StreamedGradients(const TrainingPlan& plan) {
  if (!plan.exchange().streams_gradients()) return {};
  const Graph& graph = plan.AnyNet(kTrain).graph;
  const std::vector<int> producers = graph.Producers();
  const std::vector<ValueId> roots = graph.Roots();
  std::map<uint64_t, int> written;  // The position that writes each gradient, by its offset.
  for (const auto& [value, to] : graph.outputs) {
    if (to.block == NetBlock::kSharedGradients) written[to.offset] = producers[roots[value]];
  }
  std::multimap<int, Streaming::Sent> by_position;
  for (int number = 0; const ParameterUnit& unit : plan.buckets().units()) {
    if (unit.group.frozen) break;
    const BlockWindow gradient = GradientOf(unit, number++);
    int last = 0;
    for (auto one = written.lower_bound(gradient.at.offset);
         one != written.lower_bound(gradient.at.offset + gradient.bytes); ++one) {
      last = std::max(last, one->second);
    }
    by_position.emplace(last, Streaming::Sent{gradient, ValuesOf(unit)});
  }
  std::vector<Streaming::Sent> sent;
  sent.reserve(by_position.size());
  for (const auto& entry : by_position) sent.push_back(entry.second);
  return sent;
}

}  // namespace

Replica::Replica(const TrainingPlan& plan, int worker, Device& device)
    : plan_(plan), device_(device), adder_(device) {
  HoldParameters(worker);
  if (plan.Has(kTrain)) HoldGradients(worker);

  // No two passes run at once, so all phases share one arena.
  const uint64_t before = device.allocated_bytes();
  const auto arena = std::make_shared<Arena>();
  for (const Phase phase : plan.phases()) {
    const std::vector<Pass> passes = plan.Passes(phase, worker);
    if (passes.empty()) continue;
    Executable::Options options{parameters_, passes[0].part, arena};
    if (const std::optional<UpdateRule>& rule = plan.rule(); phase != kTrain && rule) {
      const int64_t size = own_.floats.size();
      options.parameters.own = Floats(own_.version, rule->model_slot() * size, size);
    }
    if (phase == kTrain) options.sent = StreamedGradients(plan);
    runners_.try_emplace(phase, phase, passes, device, options);
  }
  arena->Allocate(device, plan.exchange().streams_gradients());
  batch_bytes_ = device.allocated_bytes() - before;
}

void Replica::HoldParameters(int worker) {
  const auto hold = [&](ParameterGroup group, int slots) {
    const int64_t floats = plan_.table().BlockSize(group);
    const char* what = slots > 1 ? "the parameters and their updater state" : "the parameters";
    return HeldRange{group, {0, floats}, device_.Allocate(group.Bytes(floats) * slots, what)};
  };
  own_ = hold({worker}, plan_.slots());
  parameters_ = {.own = own_.version, .layout = &plan_.weight_layout()};
  if (plan_.exchange().shards_parameters()) {
    for (int number = 0; const ParameterUnit& unit : plan_.buckets().units()) {
      parameters_.fetched.push_back(ValuesOf(unit, number++));
    }
    return;
  }
  const Range shared{0, plan_.table().BlockSize({kServers})};
  parameters_.shared =
      device_.Allocate(plan_.weight_layout().Bytes({kServers}, shared).size(), "the parameters");
  for (const auto& [group, size] : plan_.table().block_sizes()) {
    if (!group.frozen || (group.holder != kServers && group.holder != worker)) continue;
    parameters_.frozen[group] = frozen_.emplace_back(hold(group, 1)).version;
  }
}

// Streamed gradients lie in the arena, and the stack then has one entry, which is empty.
void Replica::HoldGradients(int worker) {
  if (plan_.exchange().streams_gradients()) return stack_.resize(1);
  const std::vector<uint64_t> sizes(StackDepth(plan_.Passes(kTrain, worker)),
                                    plan_.table().BlockSize({kServers}) * sizeof(float));
  for (const Buffer shared : device_.AllocateShared(sizes)) {
    stack_.push_back({shared, device_.Allocate(own_.floats.size() * sizeof(float))});
  }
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
  const bool streams = plan_.exchange().streams_gradients();
  for (size_t pass = 0, top = 0; pass < passes.size(); ++pass) {
    const Executable& executable = training.executable(pass);
    const std::vector<Range> subtrees =
        streams ? std::vector<Range>() : SubtreesOf(passes.first(pass + 1));
    const auto merge = std::bind_front(&Replica::Merger, this, top, subtrees.size());
    Hooks hooks = exchange.NewHooks();
    if (pass == 0) exchange.HookValues(executable, hooks);
    exchange.HookStreams(executable, passes[pass], hooks);
    if (pass + 1 == passes.size()) {
      LastPass last{executable, subtrees, stack_, merge, own_.floats, {}, CompileUpdate(clipper)};
      if (update_ && clipper.active()) {
        last.squares = std::bind_front(clipper.CompileSquares(own_.group.holder, own_.floats), 0,
                                       stack_[0].own, own_.version);
      }
      exchange.HookGradients(last, hooks);
    } else if (!streams) {
      const Range shared_floats{0, plan_.table().BlockSize({kServers})};
      hooks.Enqueue(executable.end(), merge(&Gradients::own, own_.floats));
      hooks.Enqueue(executable.end(), merge(&Gradients::shared, shared_floats));
    }
    training.CaptureNext(std::move(hooks), stack_[top]);
    top = subtrees.size();
  }
}

Action Replica::Merger(size_t top, size_t kept, Buffer Gradients::*block, Range floats) {
  if (top >= kept) adder_.Prepare(floats.size() * sizeof(float));
  return [this, top, kept, block, floats] {
    for (size_t i = top; i >= kept; --i) {
      const Buffer sum = Floats(stack_[i - 1].*block, floats);
      adder_.Add(sum, Floats(stack_[i].*block, floats), sum);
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
