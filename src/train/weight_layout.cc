#include "train/weight_layout.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "graph/passes.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// The first float of the parameter, if the node reads one of the block's.
std::optional<int64_t> ParameterAt(const Node& node, int block) {
  const auto* input = node.As<node::Input>();
  if (input == nullptr || input->location.block != block) return std::nullopt;
  return input->location.offset / sizeof(float);
}

// Notes for each parameter that the graph reads whether every reader takes it in 16 bits.
void NoteReaders(const Graph& graph, int block, std::map<int64_t, bool>& narrow) {
  const std::vector<ValueId> roots = graph.Roots();
  const std::vector<int> producers = graph.Producers();
  const auto note = [&](ValueId value, bool is_narrow) {
    if (const std::optional<int64_t> first =
            ParameterAt(graph.nodes[producers[roots[value]]], block)) {
      narrow.try_emplace(*first, true).first->second &= is_narrow;
    }
  };
  for (const Node& node : graph.nodes) {
    const Op* op = node.As<Op>();
    if (op == nullptr) continue;
    const OpTraits traits = TraitsOf(*op, graph.Types(node.inputs), graph.Types(node.outputs));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      note(node.inputs[i], traits.inputs[i] == Storage::kNarrow);
    }
  }
  for (const Output& output : graph.outputs) note(output.value, false);
}

}  // namespace

int64_t WeightLayout::Run::ByteOf(int64_t number) const {
  return first_byte + static_cast<int64_t>(InfoOf(type).Bytes(number - floats.first));
}

WeightLayout::WeightLayout(const ParameterTable& table, const std::vector<const Net*>& nets,
                           DType matrices, int holder)
    : group_{holder} {
  std::map<int64_t, bool> narrow;
  for (const Net* net : nets) {
    if (IsNarrow(matrices) && table.BlockSize(group_) > 0)
      NoteReaders(Prune(net->graph), NetBlock::Of(group_), narrow);
  }
  int64_t end_byte = 0;
  const auto start_byte = [&] { return RoundUp(end_byte, static_cast<int64_t>(kAlignment)); };
  for (const Parameter& parameter : table.parameters()) {
    const Shard& shard = parameter.shards[0];
    if (shard.group != group_) continue;
    DType type = parameter.frozen_type;
    if (type == DType::kFloat32 && shard.shape.size() > 1 && narrow[shard.offset]) type = matrices;
    if (runs_.empty() || runs_.back().type != type || start_byte() > end_byte) {
      runs_.push_back({{shard.offset, shard.offset}, type, start_byte()});
    }
    runs_.back().floats.end = shard.offset + RoundUp(ElementCount(shard.shape), kGrain);
    end_byte = runs_.back().ByteOf(runs_.back().floats.end);
  }
  const int64_t size = table.BlockSize(group_);
  runs_.push_back({{size, size}, DType::kFloat32, start_byte()});
}

std::vector<WeightLayout::Run>::const_iterator WeightLayout::RunAt(int64_t number) const {
  return std::partition_point(runs_.begin(), std::prev(runs_.end()),
                              [&](const Run& run) { return run.floats.end <= number; });
}

Range WeightLayout::Bytes(ParameterGroup group, Range floats) const {
  const auto byte = [&](int64_t number) {
    return group.frozen ? static_cast<int64_t>(group.Bytes(number)) : RunAt(number)->ByteOf(number);
  };
  return {byte(floats.first), byte(floats.end)};
}

bool WeightLayout::Converts(Range floats) const {
  const Run& run = *RunAt(floats.first);
  return run.type != DType::kFloat32 || run.floats.end < floats.end;
}

Graph WeightLayout::ConversionGraph(Range floats) const {
  Graph graph;
  graph.scope.layer = "publishing";
  const Expression load = {.code = {{.op = Operator::kLoad}}, .draws = {}, .results = {0}};
  const int64_t first_byte = Bytes(group_, floats).first;
  for (auto run = RunAt(floats.first); run->floats.first < floats.end; ++run) {
    const Range part{std::max(run->floats.first, floats.first),
                     std::min(run->floats.end, floats.end)};
    const Value values =
        graph.AddInput({{part.size()}}, {0, (part.first - floats.first) * uint64_t{sizeof(float)}});
    const Value stored = graph.AddNode({op::Map{values.shape(), load}, {values.id()}, {}, {}},
                                       {values.shape(), run->type});
    graph.AddOutput(stored, {1, static_cast<uint64_t>(run->ByteOf(part.first) - first_byte)});
  }
  return graph;
}

void WeightLayout::Relocate(Graph& graph) const {
  const int block = NetBlock::Of(group_);
  for (Node& node : graph.nodes) {
    const std::optional<int64_t> first = ParameterAt(node, block);
    if (!first) continue;
    const Run& run = *RunAt(*first);
    node.kind = node::Input{{block, static_cast<uint64_t>(run.ByteOf(*first))},
                            run.type == DType::kFloat32 ? std::nullopt : std::optional(run.type)};
  }
}

}  // namespace lionet
