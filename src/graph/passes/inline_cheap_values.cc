// A Map waits for memory, not for arithmetic. So the gradient of a ReLU after a batch norm takes
// its sign from the norm's input, which it reads anyway, and is itself never stored between the
// norm's two passes. Expressions round alike wherever they run, so in float32 no bit changes.
#include <algorithm>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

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
  const bool is_only_reader = graph.readers(input).size() == 1;
  if (further > saved || (further == saved && !is_only_reader)) return;
  // The inner values of an activation are worth more: a write, a read and the memory between them.
  const int worth = further == 0 && is_only_reader ? 4 * kCostOfMoving : kCostOfMoving;
  if (AddedCost(reader, maker, graph.OutputIndex(input)) > worth) return;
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
    // Twice, as one value may bring in the inputs that make another cheap.
    const std::vector<ValueId> inputs = editor.node(position).inputs;
    for (int sweep = 0; sweep < 2; ++sweep) {
      for (const ValueId input : inputs) {
        if (std::ranges::count(editor.node(position).inputs, input) > 0) {
          RecomputeInput(editor, position, input);
        }
      }
    }
  }
  return std::move(editor).Finish();
}

}  // namespace lionet
