// FuseMaps moves a Map down to its reader, which a product in between forbids. The gradients of a
// gated layer's two branches are such Maps: each feeds a product of its own, and both read the same
// memory. Moved up to the first of them, they are one pass.
#include <algorithm>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

// Whether the inputs that would die at `host` make room for the outputs that would be made there.
bool HoldsNoMoreMemory(const Editor& graph, int position, int host) {
  const Node& node = graph.node(position);
  int64_t growth = 0;
  for (const ValueId output : node.outputs) growth += graph.type(output).bytes();
  for (const ValueId input : node.inputs) {
    const std::set<int>& readers = graph.readers(input);
    if (graph.node(graph.producer(input)).As<Op>() != nullptr && *readers.rbegin() == position &&
        *readers.upper_bound(host) == position) {
      growth -= graph.type(input).bytes();
    }
  }
  return growth <= 0;
}

// The last Map that writes or reads one of the node's large inputs, once all of those exist.
std::optional<int> Host(const Editor& graph, int position) {
  const Node& node = graph.node(position);
  const Shape& shape = node.AsMap()->shape;
  int ready = 0;
  int host = -1;
  for (const ValueId input : node.inputs) {
    ready = std::max(ready, graph.producer(input));
    if (graph.type(input).shape != shape) continue;
    const auto own = graph.readers(input).find(position);
    const int last = own == graph.readers(input).begin() ? graph.producer(input) : *std::prev(own);
    const op::Map* map = graph.node(last).AsMap();
    if (map != nullptr && map->shape == shape) host = std::max(host, last);
  }
  return host >= ready ? std::optional(host) : std::nullopt;
}

void Hoist(Editor& graph, int position, int host) {
  const Node& node = graph.node(position);
  const Node& first = graph.node(host);
  MapMerger merger;
  merger.TakeExcept(first,
                    [&](ValueId output) { return graph.readers(output) == std::set{position}; });
  MapMerger::Known known;
  for (const ValueId input : node.inputs) {
    if (graph.producer(input) != host) continue;
    if (graph.type(input).shape != first.AsMap()->shape ||
        graph.OutputIndex(input) >= first.AsMap()->stored()) {
      return;
    }
    known[input] = merger.Compute(first, graph.OutputIndex(input));
  }
  merger.TakeAll(node, known);
  std::optional<Node> merged = merger.Finish(first);
  if (!merged) return;
  graph.Remove(position);
  graph.Replace(host, *std::move(merged));
}

}  // namespace

Graph HoistMaps(Graph graph) {
  Editor editor(std::move(graph));
  for (int position = 0; position < editor.end(); ++position) {
    const op::Map* map = editor.node(position).AsMap();
    if (map == nullptr || map->sums > 0 || !map->expression.draws.empty()) continue;
    const std::optional<int> host = Host(editor, position);
    if (host && HoldsNoMoreMemory(editor, position, *host)) Hoist(editor, position, *host);
  }
  return std::move(editor).Finish();
}

}  // namespace lionet
