#include "graph/graph.h"

#include <numeric>
#include <utility>

namespace lionet {

Value Graph::AddValue(TensorType type) {
  ElementCount(type.shape);  // Refuses an empty or oversized tensor where it first appears.
  types.push_back(std::move(type));
  return {*this, static_cast<ValueId>(types.size() - 1)};
}

Value Graph::AddNode(Node node, TensorType type) {
  const Value value = AddValue(std::move(type));
  node.outputs = {value.id()};
  node.scope = scope;
  nodes.push_back(std::move(node));
  return value;
}

Value Graph::AddInput(TensorType type, Location location) {
  return AddNode({node::Input{location}, {}, {}, {}}, std::move(type));
}

std::vector<Value> Graph::AddOp(Op op, const std::vector<Value>& inputs) {
  Node node{std::move(op), {}, {}, scope};
  for (const Value& input : inputs) node.inputs.push_back(input.id());
  std::vector<Value> values;
  for (TensorType& type : OutputTypes(*node.As<Op>(), Types(node.inputs))) {
    values.push_back(AddValue(std::move(type)));
    node.outputs.push_back(values.back().id());
  }
  nodes.push_back(std::move(node));
  return values;
}

std::vector<TensorType> Graph::Types(const std::vector<ValueId>& values) const {
  std::vector<TensorType> result;
  result.reserve(values.size());
  for (const ValueId value : values) result.push_back(types[value]);
  return result;
}

std::vector<int> Graph::Producers() const {
  std::vector<int> producers(types.size(), -1);
  for (size_t position = 0; position < nodes.size(); ++position) {
    for (const ValueId value : nodes[position].outputs) {
      producers[value] = static_cast<int>(position);
    }
  }
  return producers;
}

std::vector<ValueId> Graph::Roots() const {
  std::vector<ValueId> roots(types.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const Node& node : nodes) {
    if (node.As<node::View>() != nullptr) roots[node.outputs[0]] = roots[node.inputs[0]];
  }
  return roots;
}

}  // namespace lionet
