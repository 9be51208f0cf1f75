#include "train/replica.h"

#include "train/frames.h"

namespace lionet {

Replica::Replica(const Model& model, int worker, Device& device, Exchange& exchange)
    : model_(model),
      device_(device),
      exchange_(exchange),
      adder_(device),
      own_bytes_(model.table().BlockSize(worker) * sizeof(float)),
      own_version_(device.Allocate(own_bytes_ * model.slots())) {
  // All data is checked before anything is compiled, so that a bad file is reported at once.
  for (const Phase phase : model.phases()) runners_.try_emplace(phase, model, phase, worker, device);
  if (model.rule() && own_bytes_ > 0) {
    const Range all{0, model.table().BlockSize(worker)};
    own_update_ =
        std::make_unique<Program>(device, model.rule()->BuildGraph(model.table(), worker, all, true));
  }
  for (auto& [phase, runner] : runners_) {
    runner.Compile();
    phase == kTrain ? CaptureTraining() : CaptureEvaluation(phase);
  }
}

Blocks Replica::Bind(const PhaseRunner::Compiled& compiled, const Gradients& gradients) const {
  Blocks blocks(NetBlock::kMetrics + 1);
  blocks[NetBlock::kSharedValues] = exchange_.values();
  blocks[NetBlock::kSharedGradients] = gradients.shared;
  blocks[NetBlock::kOwnValues] = own_version_;
  blocks[NetBlock::kOwnGradients] = gradients.own;
  blocks[NetBlock::kFeed] = compiled.feed;
  blocks[NetBlock::kMetrics] = compiled.metrics;
  return blocks;
}

// A feed opens with the rate.
Blocks Replica::UpdateBlocks(Buffer feed) const { return {stack_[0].own, feed, own_version_}; }

void Replica::AddTransfers(const Program& program, const Blocks& blocks, Pauses& pauses) {
  for (const Program::Transfer& transfer : program.Transfers(blocks)) {
    pauses.emplace(transfer.position, [this, transfer] { exchange_.Transfer(transfer); });
  }
}

void Replica::CaptureEvaluation(Phase phase) {
  const PhaseRunner::Compiled& compiled = runner(phase).compiled(runner(phase).passes()[0]);
  const Blocks blocks = Bind(compiled, {});
  Pauses pauses;
  AddTransfers(*compiled.program, blocks, pauses);
  captured_[phase] = {Capture(device_, *compiled.program, blocks, pauses)};
}

// Gradients go on a stack, and the top two are added whenever they are siblings. What is left at
// the end are the largest whole subtrees of this worker's pieces.
void Replica::CaptureTraining() {
  const std::vector<Pass>& passes = runner(kTrain).passes();
  std::vector<Range> subtrees;
  for (size_t index = 0; index < passes.size(); ++index) {
    const size_t depth = subtrees.size();
    if (depth == stack_.size()) {
      stack_.push_back({device_.Allocate(exchange_.values().size), device_.Allocate(own_bytes_)});
    }
    subtrees = Subtrees({passes[0].leaf, passes[index].leaf + 1}, model_.leaves());
    CaptureTrainingPass(index, depth, subtrees);
  }
}

void Replica::CaptureTrainingPass(size_t index, size_t depth, const std::vector<Range>& subtrees) {
  const std::vector<Pass>& passes = runner(kTrain).passes();
  const bool last = index + 1 == passes.size();
  const PhaseRunner::Compiled& compiled = runner(kTrain).compiled(passes[index]);
  Program& program = *compiled.program;
  const Blocks blocks = Bind(compiled, stack_[depth]);
  // Returns what adds down the stack, for these floats of each entry.
  const auto merger = [&](Buffer Gradients::*block, Range floats) {
    if (depth >= subtrees.size()) adder_.Prepare(floats.size() * sizeof(float));
    return [this, block, floats, depth, kept = subtrees.size()] {
      for (size_t i = depth; i >= kept; --i) {
        adder_.Add(Floats(stack_[i - 1].*block, floats), Floats(stack_[i].*block, floats));
      }
    };
  };

  Pauses pauses;
  Pauses pushes;
  for (int bucket = 0; bucket < std::ssize(model_.buckets()); ++bucket) {
    const Range floats = model_.buckets()[bucket].floats;
    const Program::Span uses = program.Uses({NetBlock::kSharedValues, NetBlock::kSharedGradients},
                                            floats.first * sizeof(float),
                                            floats.size() * sizeof(float));
    if (index == 0) {
      pauses.emplace(uses.begin, [this, bucket] { exchange_.AwaitValues(bucket, step_); });
    }
    if (!last) continue;
    pushes.emplace(uses.end, [this, bucket, floats, subtrees,
                              merge = merger(&Gradients::shared, floats)] {
      merge();
      for (size_t i = 0; i < subtrees.size(); ++i) {
        exchange_.PushGradient(bucket, step_, subtrees[i], Floats(stack_[i].shared, floats));
      }
    });
  }
  AddTransfers(program, blocks, pauses);
  pauses.merge(pushes);

  const auto whole = [](uint64_t bytes) {
    return Range{0, static_cast<int64_t>(bytes / sizeof(float))};
  };
  const auto epilogue = [this, last, update_blocks = UpdateBlocks(compiled.feed),
                         merge_own = merger(&Gradients::own, whole(own_bytes_)),
                         merge_shared = merger(&Gradients::shared,
                                               whole(last ? 0 : exchange_.values().size))] {
    merge_own();
    merge_shared();
    if (last && own_update_) own_update_->Enqueue(update_blocks);
  };
  captured_[kTrain].push_back(Capture(device_, program, blocks, pauses, epilogue));
}

void Replica::Run(Phase phase, size_t pass, int64_t step) {
  step_ = step;
  captured_.at(phase)[pass]();
}

std::vector<KernelTime> Replica::Profile() {
  const PhaseRunner::Compiled& compiled = runner(kTrain).compiled(runner(kTrain).passes()[0]);
  std::vector<KernelTime> times = compiled.program->Profile(Bind(compiled, stack_[0]));
  if (own_update_) {
    for (const KernelTime& time : own_update_->Profile(UpdateBlocks(compiled.feed))) {
      times.push_back(time);
    }
  }
  return times;
}

}  // namespace lionet
