#include <algorithm>
#include <utility>

#include "graph/passes.h"

namespace lionet {

Graph Prune(Graph graph) {
  std::vector<bool> needed(graph.types.size());
  for (const Output& output : graph.outputs) needed[output.value] = true;
  std::vector<Node> kept;
  std::ranges::reverse(graph.nodes);
  for (Node& node : graph.nodes) {
    if (node.As<node::Send>() == nullptr &&
        std::ranges::none_of(node.outputs, [&](ValueId output) { return needed[output]; })) {
      continue;
    }
    for (const ValueId input : node.inputs) needed[input] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  return graph;
}

}  // namespace lionet
