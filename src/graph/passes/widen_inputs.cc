#include <map>
#include <utility>

#include "base/dtype.h"
#include "graph/passes.h"

namespace lionet {
namespace {

bool ReadsSixteenBits(const Graph& graph, const Node& node, size_t input, bool suits_products) {
  if (node.AsOp<op::Gather>() != nullptr) return true;
  const OpTraits traits =
      TraitsOf(*node.As<Op>(), graph.Types(node.inputs), graph.Types(node.outputs));
  return suits_products && traits.inputs[input] == Storage::kNarrow;
}

bool HasFewRows(const Graph& graph, const Node& node) {
  constexpr int64_t kMostRows = 16;
  if (node.AsOp<op::MatMul>() == nullptr) return false;
  const Shape& y = graph.types[node.outputs[0]].shape;
  return y[y.size() - 2] <= kMostRows;
}

}  // namespace

Graph WidenInputs(const Graph& graph, DType product_type, bool mixes) {
  const std::vector<ValueId> roots = graph.Roots();
  Graph result;
  result.types = graph.types;
  result.outputs = graph.outputs;
  std::map<ValueId, Value> packed;  // What lies in memory, by the value that it stands for.
  for (const Node& old : graph.nodes) {
    Node node = old;
    result.scope = node.scope;
    if (const auto* input = old.As<node::Input>(); input != nullptr && input->packed) {
      const ValueId value = node.outputs[0];
      const Value memory =
          result.AddInput({graph.types[value].shape, *input->packed}, input->location);
      packed.emplace(value, memory);
      // This one is pruned, unless the value leaves the graph or the worker.
      node.kind = op::Widen{};
      node.inputs = {memory.id()};
    }
    for (size_t i = 0; old.As<Op>() != nullptr && i < old.inputs.size(); ++i) {
      const auto found = packed.find(roots[old.inputs[i]]);
      if (found == packed.end()) continue;
      const DType type = found->second.type().dtype;
      const Value view = result.AddNode({node::View{}, {found->second.id()}, {}, {}},
                                        {graph.types[old.inputs[i]].shape, type});
      const bool is_mixed = mixes && i == 1 && type == DType::kBfloat16 && HasFewRows(graph, old);
      const bool as_it_is =
          is_mixed || (IsNarrow(type) && ReadsSixteenBits(graph, old, i, type == product_type));
      node.inputs[i] = as_it_is ? view.id() : result.AddOp(op::Widen{}, {view})[0].id();
    }
    result.nodes.push_back(std::move(node));
  }
  return Prune(std::move(result));
}

}  // namespace lionet
