#include <set>

#include "graph/passes.h"

namespace lionet {

Graph Cut(const Graph& whole, int worker) {
  const std::vector<int> producers = whole.Producers();
  const auto home = [&](ValueId value) { return whole.nodes[producers[value]].scope.worker; };
  std::vector<std::set<int>> readers(whole.types.size());
  for (const Node& node : whole.nodes) {
    for (const ValueId input : node.inputs) readers[input].insert(node.scope.worker);
  }

  // A value leaves as soon as it is made, and is awaited only at its first use.
  Graph part;
  part.types = whole.types;
  std::set<ValueId> received;
  for (const Node& node : whole.nodes) {
    if (node.scope.worker != worker) continue;
    for (const ValueId input : node.inputs) {
      if (home(input) != worker && received.insert(input).second) {
        part.nodes.push_back({node::Receive{home(input)}, {}, {input}, node.scope});
      }
    }
    part.nodes.push_back(node);
    for (const ValueId output : node.outputs) {
      for (const int reader : readers[output]) {
        if (reader != worker) part.nodes.push_back({node::Send{reader}, {output}, {}, node.scope});
      }
    }
  }
  for (const Output& output : whole.outputs) {
    if (home(output.value) == worker) part.outputs.push_back(output);
  }
  return part;
}

}  // namespace lionet
