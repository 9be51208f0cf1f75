// A layer's backward pass makes the gradient of its input, then that of its weights, and only then
// comes the Map that reads the first. In another order, the product and the Map can be one kernel.
#include <algorithm>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"

namespace lionet {
namespace {

// An op that moves holds its inputs that much longer.
constexpr int kMostOpsPassed = 3;

template <typename... Kinds>
bool Is(const Node& node) {
  return (... || (node.AsOp<Kinds>() != nullptr));
}

bool Reads(const Node& reader, const std::vector<ValueId>& values,
           const std::vector<ValueId>& roots) {
  const auto root = [&](ValueId value) { return roots[value]; };
  return std::ranges::find_first_of(reader.inputs, values, {}, root, root) != reader.inputs.end();
}

}  // namespace

bool IsWork(const Node& node) {
  return node.As<Op>() != nullptr || node.As<node::Send>() != nullptr ||
         node.As<node::Receive>() != nullptr;
}

bool MayChain(const Node& first, const Node& second, const std::vector<ValueId>& roots) {
  if (Is<op::SoftmaxLoss>(first) && Is<op::LabelRank>(second)) {
    return Reads(second, {first.inputs[0]}, roots);
  }
  const bool are_kinds =
      (Is<op::MatMul, op::Conv, op::ConvGradInput>(first) && Is<op::Map, op::Moments>(second)) ||
      (Is<op::Map>(first) && Is<op::LayerNorm, op::Softmax, op::Sum>(second)) ||
      (Is<op::LayerNormGrad>(first) && Is<op::Map>(second));
  return are_kinds && Reads(second, first.outputs, roots);
}

Graph ChainOps(Graph graph) {
  const std::vector<ValueId> roots = graph.Roots();
  const auto begin = graph.nodes.rbegin();
  const auto end = graph.nodes.rend();
  for (auto second = begin; second != end; ++second) {
    std::vector<const Node*> passed;
    for (auto first = second + 1; first != end && IsWork(*second); ++first) {
      if (!IsWork(*first)) continue;
      if (first->As<Op>() == nullptr || first->scope.round != second->scope.round ||
          std::ssize(passed) > kMostOpsPassed) {
        break;
      }
      const auto needs_it = [&](const Node* node) { return Reads(*node, first->outputs, roots); };
      if (MayChain(*first, *second, roots) && std::ranges::none_of(passed, needs_it)) {
        std::rotate(second + 1, first, first + 1);
        break;
      }
      passed.push_back(&*first);
    }
  }
  // This puts the views of each op that has moved after it again.
  return Editor(std::move(graph)).Finish();
}

}  // namespace lionet
