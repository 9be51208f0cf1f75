#include "net/parameter_places.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>
#include <vector>

#include "net/rounds.h"

namespace lionet {
namespace {

// What a value is computed from.
struct Origin {
  bool has_data = false;
  std::set<Parameter*> matrices{};  // Only of a value that has no data in it.
};

std::vector<Origin> Origins(const Graph& graph, const std::map<ValueId, Parameter*>& inputs) {
  std::vector<Origin> origins(graph.types.size());
  for (const Node& node : graph.nodes) {
    Origin origin;
    if (node.As<node::Input>() != nullptr) {
      const auto found = inputs.find(node.outputs[0]);
      origin.has_data = found == inputs.end();
      if (!origin.has_data && MatrixShape(*found->second)) origin.matrices = {found->second};
    }
    for (const ValueId input : node.inputs) {
      origin.has_data = origin.has_data || origins[input].has_data;
      origin.matrices.insert(origins[input].matrices.begin(), origins[input].matrices.end());
    }
    if (origin.has_data) origin.matrices.clear();
    for (const ValueId output : node.outputs) origins[output] = origin;
  }
  return origins;
}

// The matrices by which the node multiplies or convolves data.
std::set<Parameter*> AppliedMatrices(const Node& node, const std::vector<Origin>& origins) {
  if (node.AsOp<op::MatMul>() == nullptr && node.AsOp<op::Conv>() == nullptr &&
      node.AsOp<op::ConvGradInput>() == nullptr) {
    return {};
  }
  const Origin& a = origins[node.inputs[0]];
  const Origin& b = origins[node.inputs[1]];
  if (!a.has_data && !b.has_data) return {};
  return a.has_data ? b.matrices : a.matrices;
}

}  // namespace

std::optional<Shape> MatrixShape(const Parameter& parameter) {
  const Shape& shape = parameter.layout.shape;
  const Shape matrix{shape[0], ElementCount(shape) / shape[0]};
  return std::ranges::min(matrix) > 1 ? std::optional(matrix) : std::nullopt;
}

void MarkHiddenMatrices(const Graph& forward, const std::map<ValueId, Parameter*>& inputs) {
  const std::vector<Origin> origins = Origins(forward, inputs);
  std::vector<bool> reaches_matrix(forward.types.size());
  std::set<Parameter*> tables;
  for (const Node& node : std::views::reverse(forward.nodes)) {
    const bool goes_on =
        std::ranges::any_of(node.outputs, [&](ValueId output) { return reaches_matrix[output]; });
    const std::set<Parameter*> applied = AppliedMatrices(node, origins);
    for (Parameter* matrix : applied) matrix->is_hidden_matrix |= goes_on;
    for (const ValueId input : node.inputs) {
      if (goes_on || !applied.empty()) reaches_matrix[input] = true;
    }
    if (node.AsOp<op::Gather>() != nullptr && origins[node.inputs[1]].has_data) {
      const std::set<Parameter*>& looked_up = origins[node.inputs[0]].matrices;
      tables.insert(looked_up.begin(), looked_up.end());
    }
  }
  for (Parameter* table : tables) table->is_hidden_matrix = false;
}

void CountLayers(ParameterTable& table) {
  const std::deque<Parameter>& all = table.parameters();
  const bool has_rounds =
      std::ranges::any_of(all, [](const Parameter& one) { return !RoundOf(one.name).empty(); });
  const auto layer_of = [&](std::string_view name) {
    return has_rounds ? RoundOf(name) : name.substr(0, name.rfind('.'));
  };
  int layers_after = 0;
  bool has_matrix = false;
  for (auto parameter = all.rbegin(); parameter != all.rend(); ++parameter) {
    if (has_matrix && layer_of(parameter->name) != layer_of(std::prev(parameter)->name)) {
      ++layers_after;
      has_matrix = false;
    }
    has_matrix = has_matrix || MatrixShape(*parameter);
    table.Find(parameter->name)->layers_after = layers_after;
  }
}

}  // namespace lionet
