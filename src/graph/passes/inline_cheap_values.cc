// A Map waits for memory, not for arithmetic. So the gradient of a ReLU after a batch norm takes
// its sign from the norm's input, which it reads anyway, and is itself never stored between the
// norm's two passes. Expressions round alike wherever they run, so in float32 no bit changes.
#include <algorithm>
#include <span>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

// Whether the reader would have little more to do, if it computed that output of the maker too.
bool IsCheap(const Node& reader, const Node& maker, size_t output) {
  MapMerger both;
  both.TakeAll(reader);
  const size_t own = both.code().size();
  both.Compute(maker, output);
  const auto code = std::span(both.code()).subspan(own);
  constexpr int kMostOperators = 12;
  const auto slow = [](const Instruction& step) {
    return step.op == Operator::kUniform || step.op == Operator::kDivide ||
           (step.op >= Operator::kSqrt && step.op <= Operator::kSigmoid);
  };
  const auto computes = [](const Instruction& step) { return Arity(step.op) > 0; };
  return std::ranges::none_of(code, slow) &&
         std::ranges::count_if(code, computes) <= kMostOperators;
}

// The bytes of those of `inputs` that have the reader's shape, and that it does not read yet.
uint64_t FurtherBytes(const Editor& graph, const Node& reader, const std::vector<ValueId>& inputs) {
  uint64_t bytes = 0;
  for (const ValueId input : inputs) {
    const TensorType& type = graph.type(input);
    if (type.shape == reader.AsMap()->shape && std::ranges::count(reader.inputs, input) == 0) {
      bytes += type.bytes();
    }
  }
  return bytes;
}

void StopStoring(Editor& graph, ValueId value) {
  const int position = graph.producer(value);
  const Node& maker = graph.node(position);
  if (maker.outputs.size() == 1) return graph.Remove(position);
  MapMerger merger;
  merger.TakeExcept(maker, [&](ValueId output) { return output == graph.root(value); });
  if (std::optional<Node> rest = merger.Finish(maker)) graph.Replace(position, *std::move(rest));
}

void RecomputeInput(Editor& graph, int position, ValueId input) {
  const Node& reader = graph.node(position);
  const Node& maker = graph.node(graph.producer(input));
  const Shape& shape = reader.AsMap()->shape;
  if (maker.AsMap() == nullptr || maker.AsMap()->shape != shape ||
      graph.type(input).shape != shape || graph.OutputIndex(input) >= maker.AsMap()->stored()) {
    return;
  }
  MapMerger merger;
  const int result = merger.Compute(maker, graph.OutputIndex(input));
  // An even swap pays if it saves the value's being written. A greater one would hold more memory.
  const uint64_t further = FurtherBytes(graph, reader, merger.inputs());
  const uint64_t saved = graph.type(input).bytes();
  const bool pays = further < saved || (further == saved && graph.readers(input).size() == 1);
  if (!pays || !IsCheap(reader, maker, graph.OutputIndex(input))) return;
  merger.TakeAll(reader, {{input, result}});
  std::optional<Node> merged = merger.Finish(reader);
  if (!merged) return;
  graph.Replace(position, *std::move(merged));
  if (graph.readers(input).empty()) StopStoring(graph, input);
}

}  // namespace

Graph InlineCheapValues(Graph graph) {
  Editor editor(std::move(graph));
  for (int position = 0; position < editor.end(); ++position) {
    if (editor.node(position).AsMap() == nullptr) continue;
    for (const ValueId input : std::vector(editor.node(position).inputs)) {
      RecomputeInput(editor, position, input);
    }
  }
  return std::move(editor).Finish();
}

}  // namespace lionet
