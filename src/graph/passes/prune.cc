#include <algorithm>
#include <utility>

#include "graph/passes.h"

namespace lionet {

Graph Prune(Graph graph) {
  std::vector<bool> needed(graph.types.size());
  for (const Output& output : graph.outputs) needed[output.value] = true;
  // From the last node back, the needed ones move to the end.
  auto kept = graph.nodes.rbegin();
  for (auto node = kept; node != graph.nodes.rend(); ++node) {
    if (node->As<node::Send>() == nullptr &&
        std::ranges::none_of(node->outputs, [&](ValueId output) { return needed[output]; })) {
      continue;
    }
    for (const ValueId input : node->inputs) needed[input] = true;
    if (kept != node) *kept = std::move(*node);
    ++kept;
  }
  graph.nodes.erase(graph.nodes.begin(), kept.base());
  return graph;
}

}  // namespace lionet
