#include "runtime/program.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "graph/passes.h"
#include "runtime/graph_kernels.h"
#include "runtime/memory_plan.h"

namespace lionet {
namespace {

// Adds a node's share to the label of its kernel.
void Describe(const Graph& graph, const Node& node, KernelTime& label) {
  const Op& op = *node.As<Op>();
  if (label.op.empty()) label.layer = node.scope.layer;
  label.op += fmt::format("{}{}", label.op.empty() ? "" : "+", OpName(op));
  label.flops += Flops(op, graph.Types(node.inputs));
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const TensorType& type : graph.Types(*values)) {
      label.bytes += type.bytes();
      if (type.elements() > ElementCount(label.shape)) label.shape = type.shape;
    }
  }
}

// Seconds a call, from enough calls in one capture to hide the cost of launching and waiting.
double TimeRepeated(Backend& backend, const std::function<void()>& enqueue) {
  const auto time = [&](int repeats) {
    const std::function<void()> run = backend.Capture([&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    });
    run();
    backend.Finish();
    const Stopwatch watch;
    run();
    backend.Finish();
    return watch.seconds() / repeats;
  };
  constexpr double kSeconds = 0.003;
  return time(static_cast<int>(std::clamp(kSeconds / time(1), 1.0, 100.0)));
}

Action InTurn(std::vector<Action> actions) {
  return [actions = std::move(actions)] {
    for (const Action& action : actions) action();
  };
}

}  // namespace

void Arena::Reserve(const std::vector<uint64_t>& part_bytes) {
  CHECK(parts_.empty());
  part_bytes_.resize(std::max(part_bytes_.size(), part_bytes.size()));
  for (size_t i = 0; i < part_bytes.size(); ++i) {
    part_bytes_[i] = std::max(part_bytes_[i], part_bytes[i]);
  }
}

void Arena::Allocate(Device& device, bool shared) {
  if (shared) {
    parts_ = device.AllocateShared(part_bytes_);
    return;
  }
  for (const uint64_t bytes : part_bytes_) parts_.push_back(device.Allocate(bytes));
}

Graph Lower(Graph graph, Precision precision, const CompileOptions& options) {
  const bool narrows = IsNarrow(StoredType(precision));
  graph = ChunkScores(Prune(std::move(graph)), narrows ? 2 * kMostScores : kMostScores);
  if (options.worker) graph = Cut(graph, *options.worker);
  if (options.fuse && precision == Precision::kBf16 && !options.for_cpu)
    graph = FactorBatchNorms(graph);
  if (options.fuse) graph = FuseMaps(ComposeMoves(graph));
  if (narrows && !options.for_cpu) graph = PadProducts(graph);
  graph = WidenInputs(graph, StoredType(precision), options.for_cpu);
  if (narrows) graph = NarrowTo(StoredType(precision), graph);
  graph = FoldSums(std::move(graph));
  if (narrows) graph = FoldAddends(graph);
  if (options.fuse) graph = HoistMaps(std::move(graph));
  graph = InlineCheapValues(std::move(graph));
  graph = MergeConstants(FoldSlices(RemakeActivations(graph)));
  // A weight that is fetched lies in a window of its own.
  if (narrows && options.streaming.fetched.empty()) graph = JoinCasts(graph);
  if (options.fuse) graph = ChainOps(std::move(graph));
  return RecomputeRounds(graph);
}

Program::Program(Device& device, Graph graph, const CompileOptions& options)
    : device_(device), arena_(options.arena ? options.arena : std::make_shared<Arena>()) {
  CompileOptions lowering = options;
  lowering.for_cpu = device.backend().info().kind == "cpu";
  graph = Lower(std::move(graph), device.backend().precision(), lowering);
  std::optional<MemoryPlan> plan(std::in_place, graph, options.streaming);
  GraphKernels kernels(graph);
  if (options.fuse) kernels.Fuse(device_, *plan);
  if (const std::vector<Link> links = kernels.links(); !links.empty()) {
    plan.emplace(graph, options.streaming, links);
  }
  kernels.PrepareRest(device_, *plan);
  plan->PlanArenas(kernels.ScratchBytes(), device_.backend().info().largest_allocation,
                   device_.backend().info().is_gpu);
  constants_ = device_.Allocate(plan->constant_bytes());
  AddSteps(graph, *plan, std::move(kernels));
  IndexUses();
  MoveIntoStays(*plan);
  if (!options.arena) arena_->Allocate(device);
}

void Program::IndexUses() {
  std::vector<BlockIndex::Entry> uses;
  for (size_t position = 0; position < size(); ++position) {
    for (const auto* regions : {&steps_[position].inputs, &steps_[position].outputs}) {
      for (const auto& [at, bytes] : *regions) {
        if (at.space != Address::Space::kBlock) continue;
        uses.push_back({{at.index, at.offset}, bytes, position});
      }
    }
  }
  uses_ = BlockIndex(std::move(uses));
}

void Program::MoveIntoStays(const MemoryPlan& plan) {
  if (plan.stays().empty()) return;
  for (Step& step : steps_) {
    for (auto* regions : {&step.inputs, &step.outputs}) {
      for (Region& region : *regions) region.address = plan.Streamed(region.address, step.node);
    }
  }
  for (Stay stay : plan.stays()) {
    for (size_t* position : {&stay.first, &stay.ready, &stay.end}) {
      *position = std::ranges::lower_bound(steps_, *position, {}, &Step::node) - steps_.begin();
    }
    stays_.emplace_back(stay, plan.stay_address(stays_.size()));
  }
}

void Program::AddSteps(const Graph& graph, const MemoryPlan& plan, GraphKernels kernels) {
  const auto region = [&](ValueId value) {
    return Region{plan.address(value), graph.types[value].bytes()};
  };
  Step chained;  // The first op of a chain, until its second comes.
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    if (plan.IsFree(position)) continue;
    Step step = node.As<Op>() != nullptr ? std::exchange(chained, {}) : Step();
    step.node = position;
    for (const ValueId input : node.inputs) step.inputs.push_back(region(input));
    for (const ValueId output : node.outputs) step.outputs.push_back(region(output));
    if (node.As<Op>() != nullptr) {
      Describe(graph, node, step.label);
      step.kernel = kernels.Take(position);
      if (step.kernel == nullptr) {
        chained = std::move(step);
        continue;
      }
      step.scratch = {plan.scratch(position), step.kernel->scratch_bytes()};
      step.label.implementation = step.kernel->implementation();
    } else if (const auto* send = node.As<node::Send>()) {
      step.kind = Step::Kind::kSend;
      step.peer = send->to;
      step.value = node.inputs[0];
    } else if (const auto* receive = node.As<node::Receive>()) {
      step.kind = Step::Kind::kReceive;
      step.peer = receive->from;
      step.value = node.outputs[0];
    } else {
      if (const auto* constant = node.As<node::Constant>()) {
        std::vector<std::byte> bytes(step.outputs[0].bytes);
        Encode<float>(constant->numbers, graph.types[node.outputs[0]].dtype, bytes.data());
        device_.backend().Upload(bytes, Resolve(step.outputs[0], {}));
      }
      continue;
    }
    steps_.push_back(std::move(step));
  }
  const auto add_copy = [&](const Region& from, const Address& to) {
    Step& step = steps_.emplace_back();
    step.kind = Step::Kind::kCopy;
    step.node = graph.nodes.size();
    step.inputs = {from};
    step.outputs = {{to, from.bytes}};
  };
  // An input that is itself an output is set aside first, if a copy is going to overwrite it.
  std::vector<BlockIndex::Entry> targets;
  for (const auto& [value, to] : plan.copies()) targets.push_back({to, graph.types[value].bytes()});
  const BlockIndex overwritten(std::move(targets));
  std::vector<uint64_t> arena_bytes = plan.arena_bytes();
  std::vector<Region> sources;
  for (const Output& output : plan.copies()) {
    Region& source = sources.emplace_back(region(output.value));
    const Address& at = source.address;
    if (at.space != Address::Space::kBlock ||
        overwritten.Overlapping({at.index, at.offset}, source.bytes).empty()) {
      continue;
    }
    const Address aside{Address::Space::kArena, static_cast<int>(arena_bytes.size()), 0};
    arena_bytes.push_back(source.bytes);
    add_copy(source, aside);
    source.address = aside;
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    const Location& to = plan.copies()[i].location;
    add_copy(sources[i], {Address::Space::kBlock, to.block, to.offset});
  }
  arena_->Reserve(arena_bytes);
}

Buffer Program::Resolve(const Region& region, const Blocks& blocks) const {
  if (region.bytes == 0) return {};
  const auto& [space, index, offset] = region.address;
  const Buffer& whole = space == Address::Space::kBlock   ? blocks[index]
                        : space == Address::Space::kArena ? arena_->part(index)
                                                          : constants_;
  CHECK(offset + region.bytes <= whole.size && whole.offset % kAlignment == 0) << "block " << index;
  return whole.View(offset, region.bytes);
}

void Program::Enqueue(const Blocks& blocks, Span span) {
  for (size_t position = span.begin; position < span.end; ++position) {
    const Step& step = steps_[position];
    arguments_.inputs.clear();
    arguments_.outputs.clear();
    for (const Region& input : step.inputs) arguments_.inputs.push_back(Resolve(input, blocks));
    for (const Region& output : step.outputs) arguments_.outputs.push_back(Resolve(output, blocks));
    arguments_.scratch = Resolve(step.scratch, blocks);
    if (step.kind == Step::Kind::kKernel) {
      step.kernel->Enqueue(arguments_);
    } else if (step.kind == Step::Kind::kCopy) {
      device_.backend().Copy(arguments_.inputs[0], arguments_.outputs[0]);
    }
  }
}

std::vector<Program::Transfer> Program::Transfers(const Blocks& blocks) const {
  std::vector<Transfer> transfers;
  for (size_t position = 0; position < size(); ++position) {
    const Step& step = steps_[position];
    const bool outgoing = step.kind == Step::Kind::kSend;
    if (!outgoing && step.kind != Step::Kind::kReceive) continue;
    transfers.push_back({position, outgoing, step.peer, step.value,
                         Resolve(outgoing ? step.inputs[0] : step.outputs[0], blocks)});
  }
  return transfers;
}

std::vector<std::pair<Stay, Buffer>> Program::Stays() const {
  std::vector<std::pair<Stay, Buffer>> stays;
  stays.reserve(stays_.size());
  for (const auto& [stay, address] : stays_) {
    stays.emplace_back(stay, Resolve({address, stay.window.bytes}, {}));
  }
  return stays;
}

Program::Span Program::Uses(Location at, uint64_t bytes) const {
  const std::vector<size_t> positions = uses_.Overlapping(at, bytes);
  if (positions.empty()) return {};
  return {std::ranges::min(positions), std::ranges::max(positions) + 1};
}

std::vector<KernelTime> Program::Profile(const Blocks& blocks) {
  std::vector<KernelTime> times;
  for (size_t position = 0; position < size(); ++position) {
    if (steps_[position].kind != Step::Kind::kKernel) continue;
    times.push_back(steps_[position].label);
    times.back().seconds = TimeRepeated(device_.backend(), [&] {
      Enqueue(blocks, {position, position + 1});
    });
  }
  return times;
}

Action Capture(Device& device, Program& program, const Blocks& blocks, Hooks hooks) {
  for (const Program::Transfer& transfer : program.Transfers(blocks)) {
    hooks.Pause(transfer.position, std::bind_front(hooks.transfer, transfer));
  }
  for (const auto& [stay, memory] : program.Stays()) {
    if (!stay.fetched) continue;
    hooks.Pause(stay.first, std::bind_front(hooks.start_fetch, stay, memory));
    hooks.Pause(stay.ready, std::bind_front(hooks.finish_fetch, stay));
  }
  hooks.Pause(program.size(), nullptr);  // It ends the last segment.
  std::vector<Action> actions;
  std::vector<Action> segment;  // The device's work since the last pause.
  size_t done = 0;
  for (const auto& [position, hook] : hooks.all) {
    if (const Program::Span span{std::exchange(done, position), position}; span.begin < span.end) {
      segment.emplace_back([&program, blocks, span] { program.Enqueue(blocks, span); });
    }
    if (hook.pauses && !segment.empty()) {
      actions.push_back(device.backend().Capture(InTurn(std::exchange(segment, {}))));
    }
    if (hook.action) (hook.pauses ? actions : segment).push_back(hook.action);
  }
  return InTurn(std::move(actions));
}

}  // namespace lionet
