#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "graph/passes.h"

namespace lionet {

// A later copy becomes a view of the first. Bytes are compared, as 0 equals -0 and a NaN nothing.
Graph MergeConstants(Graph graph) {
  std::map<std::tuple<int, DType, std::string_view>, ValueId> firsts;
  for (Node& node : graph.nodes) {
    const auto* constant = node.As<node::Constant>();
    if (constant == nullptr) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(constant->numbers.data()),
                                 constant->numbers.size() * sizeof(float));
    const ValueId value = node.outputs[0];
    const auto [first, is_new] =
        firsts.try_emplace({node.scope.worker, graph.types[value].dtype, bytes}, value);
    if (is_new) continue;
    node.kind = node::View{};
    node.inputs = {first->second};
  }
  return graph;
}

}  // namespace lionet
