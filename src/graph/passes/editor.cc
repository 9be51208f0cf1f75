#include "graph/passes/editor.h"

#include <algorithm>
#include <utility>

#include "graph/passes.h"

namespace lionet {

Editor::Editor(Graph graph)
    : graph_(std::move(graph)),
      roots_(graph_.Roots()),
      producers_(graph_.Producers()),
      readers_(graph_.types.size()) {
  for (int position = 0; position < end(); ++position) {
    if (node(position).As<node::View>() != nullptr) continue;
    for (const ValueId input : node(position).inputs) readers_[root(input)].insert(position);
  }
  for (const Output& output : graph_.outputs) readers_[root(output.value)].insert(end());
}

size_t Editor::OutputIndex(ValueId value) const {
  const std::vector<ValueId>& outputs = node(producer(value)).outputs;
  return std::ranges::find(outputs, root(value)) - outputs.begin();
}

int Editor::FirstReader(int position) const {
  int first = end();
  for (const ValueId output : node(position).outputs) {
    if (!readers(output).empty()) first = std::min(first, *readers(output).begin());
  }
  return first;
}

void Editor::Replace(int position, Node node) {
  for (const ValueId input : graph_.nodes[position].inputs) readers_[root(input)].erase(position);
  for (const ValueId input : node.inputs) readers_[root(input)].insert(position);
  for (const ValueId output : node.outputs) producers_[output] = position;
  graph_.nodes[position] = std::move(node);
}

Graph Editor::Finish() && {
  std::vector<Node> nodes = std::exchange(graph_.nodes, {});
  std::vector<std::vector<Node*>> views(graph_.types.size());  // By root.
  std::vector<Node*> others;
  for (Node& node : nodes) {
    if (node.As<node::View>() == nullptr) {
      others.push_back(&node);
    } else if (!node.outputs.empty()) {
      views[root(node.outputs[0])].push_back(&node);
    }
  }
  graph_.nodes.reserve(nodes.size());
  for (Node* node : others) {
    const std::vector<ValueId> outputs = node->outputs;
    graph_.nodes.push_back(std::move(*node));
    for (const ValueId output : outputs) {
      for (Node* view : views[output]) graph_.nodes.push_back(std::move(*view));
    }
  }
  return Prune(std::move(graph_));
}

}  // namespace lionet
