#include "train/worker/replica.h"

#include "base/fault_point.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

Program::Span Uses(const Program& program, const std::vector<int>& blocks, Range floats) {
  return program.Uses(blocks, floats.first * sizeof(float), floats.size() * sizeof(float));
}

Program::Span BucketUses(const Program& program, const Bucket& bucket) {
  return Uses(program, {NetBlock::kSharedValues, NetBlock::kSharedGradients}, bucket.floats);
}

}  // namespace

Replica::Replica(ProcessContext& context, Exchange& exchange, Clipper& clipper)
    : plan_(context.plan),
      device_(context.device),
      exchange_(exchange),
      clipper_(clipper),
      own_block_(plan_.OwnBlock(context.process)),
      adder_(device_),
      own_floats_(plan_.table().BlockSize({own_block_})),
      own_{{own_block_},
           {0, own_floats_},
           device_.Allocate(own_floats_ * sizeof(float) * plan_.slots())} {
  for (const int holder : {kServers, own_block_}) {
    const ParameterGroup group{.holder = holder, .frozen = true};
    const int64_t floats = plan_.table().BlockSize(group);
    frozen_.push_back({group, {0, floats}, device_.Allocate(floats * sizeof(float))});
  }
  // All data is checked before anything is compiled, so that a bad file is reported at once.
  for (const Phase phase : plan_.phases()) {
    if (plan_.Passes(phase, context.process).empty()) continue;
    runners_.try_emplace(phase, plan_, phase, context.process, device_);
  }
  for (auto& [phase, runner] : runners_) {
    runner.Compile();
    phase == kTrain ? CaptureTraining() : CaptureEvaluation(phase);
  }
}

Blocks Replica::ParameterBlocks() const {
  Blocks blocks(NetBlock::kCount);
  blocks[NetBlock::kSharedValues] = exchange_.values();
  blocks[NetBlock::kOwnValues] = own_.version;
  blocks[NetBlock::kSharedFrozen] = frozen_[0].version;
  blocks[NetBlock::kOwnFrozen] = frozen_[1].version;
  return blocks;
}

Blocks Replica::Bind(const PhaseRunner::Compiled& compiled, const Gradients& gradients) const {
  Blocks blocks = ParameterBlocks();
  blocks[NetBlock::kSharedGradients] = gradients.shared;
  blocks[NetBlock::kOwnGradients] = gradients.own;
  blocks[NetBlock::kFeed] = compiled.feed;
  blocks[NetBlock::kMetrics] = compiled.metrics;
  blocks[NetBlock::kRows] = compiled.rows;
  return blocks;
}

// A feed opens with the rate.
Blocks Replica::UpdateBlocks(Buffer feed) const {
  return {stack_[0].own, feed, own_.version, {}, {}, clipper_.factor(), guard_.value().healthy()};
}

void Replica::CompileUpdate() {
  std::vector<Buffer> watched = runner(kTrain).metric_blocks();
  if (own_floats_ > 0) {
    own_update_ = std::make_unique<Program>(
        device_,
        plan_.rule().value().BuildGraph(plan_.table(), own_block_, {0, own_floats_}, true, true));
    if (clipper_.active()) enqueue_squares_ = clipper_.CompileSquares(own_block_, {0, own_floats_});
    watched.push_back(clipper_.active() ? clipper_.factor() : stack_[0].own);
  }
  guard_.emplace(device_, watched);
}

void Replica::EnqueueUpdate(Buffer feed) {
  if (enqueue_squares_ && !plan_.partitioned()) {
    enqueue_squares_(stack_[0].own);
    clipper_.EnqueueFactor();
  }
  guard_.value().Enqueue();
  if (own_update_) own_update_->Enqueue(UpdateBlocks(feed));
}

// The parts of a partitioned net's gradient lie on all workers and servers.
void Replica::AwaitNorm() {
  enqueue_squares_(stack_[0].own);
  clipper_.Share(0, step_, own_block_, {0, own_floats_});
  bool known = false;
  exchange_.WaitUntil([&] { return known = known || clipper_.TryFactor(0, step_); });
}

void Replica::CaptureEvaluation(Phase phase) {
  const PhaseRunner::Compiled& compiled = runner(phase).compiled(runner(phase).passes()[0]);
  const Blocks blocks = Bind(compiled, {});
  captured_[phase] = {Capture(device_, *compiled.program, blocks,
                              exchange_.TransferPauses(*compiled.program, blocks))};
}

// Gradients go on a stack, and the top two are added whenever they are siblings. What is left at
// the end are the largest whole subtrees of this worker's micro-batches.
void Replica::CaptureTraining() {
  const std::vector<Pass>& passes = runner(kTrain).passes();
  std::vector<Range> subtrees;
  for (size_t index = 0; index < passes.size(); ++index) {
    const size_t depth = subtrees.size();
    if (depth == stack_.size()) {
      stack_.push_back({device_.Allocate(exchange_.values().size),
                        device_.Allocate(own_floats_ * sizeof(float))});
    }
    if (index == 0) CompileUpdate();
    // An all-reduce takes one gradient from each worker, so there its micro-batches form a tree of
    // their own.
    subtrees = plan_.all_reduces()
                   ? Subtrees({0, static_cast<int64_t>(index) + 1}, std::ssize(passes))
                   : Subtrees({passes[0].leaf, passes[index].leaf + 1}, plan_.leaves());
    CaptureTrainingPass(index, depth, subtrees);
  }
}

std::function<void()> Replica::Merger(Buffer Gradients::*block, Range floats, size_t depth,
                                      size_t kept) {
  if (depth >= kept) adder_.Prepare(floats.size() * sizeof(float));
  return [this, block, floats, depth, kept] {
    for (size_t i = depth; i >= kept; --i) {
      adder_.Add(Floats(stack_[i - 1].*block, floats), Floats(stack_[i].*block, floats));
    }
  };
}

void Replica::AddPushes(const Program& program, size_t depth, const std::vector<Range>& subtrees,
                        Pauses& pauses) {
  // No gradient leaves until the worker has all of this step's values: see Server.
  size_t earliest = 0;
  std::multimap<size_t, int> leaving;  // The buckets, by position.
  for (const Bucket& bucket : plan_.buckets()) {
    earliest = std::max(earliest, BucketUses(program, bucket).begin);
  }
  for (int index = 0; index < std::ssize(plan_.buckets()); ++index) {
    leaving.emplace(std::max(earliest, BucketUses(program, plan_.buckets()[index]).end), index);
  }
  for (const auto& [position, index] : leaving) {
    const Range floats = plan_.buckets()[index].floats;
    const bool last = index == leaving.rbegin()->second;
    pauses.emplace(position, Merger(&Gradients::shared, floats, depth, subtrees.size()));
    pauses.emplace(position, [this, bucket = index, floats, subtrees, last] {
      for (size_t i = 0; i < subtrees.size(); ++i) {
        exchange_.PushGradient(bucket, step_, subtrees[i], Floats(stack_[i].shared, floats));
      }
      FaultPoint(last ? "step" : "push", step_);
    });
  }
}

// From the last layers to the first on every worker, as all must start their sums in one order.
void Replica::AddAllReduces(const Program& program, size_t depth, Pauses& pauses) {
  constexpr int64_t kFloatsAtOnce = 4 << 20;  // NCCL needs large sums to reach its rate.
  size_t position = 0;
  for (int64_t end = own_floats_; end > 0; end -= kFloatsAtOnce) {
    const Range floats{std::max<int64_t>(0, end - kFloatsAtOnce), end};
    position = std::max(position, Uses(program, {NetBlock::kOwnGradients}, floats).end);
    pauses.emplace(position, Merger(&Gradients::own, floats, depth, 1));
    pauses.emplace(position,
                   [this, floats] { exchange_.StartAllReduce(Floats(stack_[0].own, floats)); });
  }
  pauses.emplace(program.size(), [this] { exchange_.collective().Join(); });
}

void Replica::CaptureTrainingPass(size_t index, size_t depth, const std::vector<Range>& subtrees) {
  const std::vector<Pass>& passes = runner(kTrain).passes();
  const PhaseRunner::Compiled& compiled = runner(kTrain).compiled(passes[index]);
  Program& program = *compiled.program;
  const Blocks blocks = Bind(compiled, stack_[depth]);
  Pauses pauses;
  for (int bucket = 0; bucket < std::ssize(plan_.buckets()) && index == 0; ++bucket) {
    pauses.emplace(BucketUses(program, plan_.buckets()[bucket]).begin,
                   [this, bucket] { exchange_.AwaitValues(bucket, step_); });
  }
  for (const auto& pause : exchange_.TransferPauses(program, blocks)) pauses.insert(pause);

  const auto merge_all = [&](Buffer Gradients::*block, int64_t floats) {
    return Merger(block, {0, floats}, depth, subtrees.size());
  };
  const auto update = [this, feed = compiled.feed] { EnqueueUpdate(feed); };
  std::vector<std::function<void()>> epilogue;
  if (index + 1 < passes.size()) {
    epilogue = {merge_all(&Gradients::own, own_floats_),
                merge_all(&Gradients::shared, plan_.table().BlockSize({kServers}))};
  } else if (plan_.all_reduces()) {
    AddAllReduces(program, depth, pauses);
    pauses.emplace(program.size(), device_.backend().Capture(update));
  } else {
    AddPushes(program, depth, subtrees, pauses);
    epilogue = {merge_all(&Gradients::own, own_floats_)};
    if (enqueue_squares_ && plan_.partitioned()) {
      pauses.emplace(program.size(), [this] { AwaitNorm(); });
      pauses.emplace(program.size(), device_.backend().Capture(update));
    } else {
      epilogue.emplace_back(update);
    }
  }
  captured_[kTrain].push_back(Capture(device_, program, blocks, pauses, [epilogue] {
    for (const std::function<void()>& enqueue : epilogue) enqueue();
  }));
}

void Replica::Begin(int64_t step) {
  for (auto& entry : runners_) entry.second.Reset();
  if (guard_) guard_->Reset(step);
}

void Replica::Run(Phase phase, size_t pass, int64_t step) {
  step_ = step;
  captured_.at(phase)[pass]();
}

std::vector<KernelTime> Replica::Profile() {
  const PhaseRunner::Compiled& compiled = runner(kTrain).compiled(runner(kTrain).passes()[0]);
  std::vector<KernelTime> times = compiled.program->Profile(Bind(compiled, stack_[0]));
  const auto add = [&](const std::vector<KernelTime>& more) {
    times.insert(times.end(), more.begin(), more.end());
  };
  add(guard_.value().Profile());
  if (own_update_) add(own_update_->Profile(UpdateBlocks(compiled.feed)));
  return times;
}

}  // namespace lionet
