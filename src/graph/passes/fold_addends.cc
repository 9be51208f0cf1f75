// A residual sum, an adapter's term and a sum of gradients each add something to a product. While
// the matrix units work, memory is idle, so the product reads its addend almost for free.
#include <algorithm>
#include <optional>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

// An instruction of a Map that adds two of its inputs, of which `term` is a product's result.
struct Addition {
  int instruction = 0;
  ValueId term = 0;
  ValueId addend = 0;
  int64_t flops = 0;
};

class Folder {
 public:
  explicit Folder(const Graph& graph) : old_(graph), old_values_(std::ssize(graph.types)) {
    new_.types = graph.types;
    new_.outputs = graph.outputs;
  }

  Graph Run() {
    for (int position = 0; position < old_.end(); ++position) {
      Node node = old_.node(position);
      bool is_changed = false;
      while (const std::optional<Addition> addition = BestAddition(node, position)) {
        Fold(*addition, node);
        is_changed = true;
      }
      is_changed ? AddRest(node) : new_.nodes.push_back(std::move(node));
    }
    return Prune(std::move(new_));
  }

 private:
  const TensorType& type(ValueId value) const { return new_.types[value]; }

  // Of two products, the one with more arithmetic can hide more traffic.
  std::optional<Addition> BestAddition(const Node& node, int position) const {
    if (node.AsMap() == nullptr) return std::nullopt;
    const std::vector<Instruction>& code = node.AsMap()->expression.code;
    std::optional<Addition> best;
    for (int at = 0; at < std::ssize(code); ++at) {
      for (int side = 0; side < 2 && code[at].op == Operator::kAdd; ++side) {
        const int load = code[at].operands[side];
        const Instruction& other = code[code[at].operands[1 - side]];
        if (code[load].op != Operator::kLoad || other.op != Operator::kLoad) break;
        Addition addition{at, node.inputs[code[load].index], node.inputs[other.index]};
        if (!CanMove(addition.term, position) || Uses(*node.AsMap(), load) > 1 ||
            !TypesSuit(node, addition)) {
          continue;
        }
        const Node& product = old_.node(old_.producer(addition.term));
        addition.flops = Flops(*product.As<Op>(), new_.Types(product.inputs));
        if (!best || addition.flops > best->flops) best = addition;
      }
    }
    return best;
  }

  static int64_t Uses(const op::Map& map, int instruction) {
    int64_t uses = std::ranges::count(map.expression.results, instruction);
    for (const Instruction& step : map.expression.code) {
      uses +=
          std::count(step.operands.begin(), step.operands.begin() + Arity(step.op), instruction);
    }
    return uses;
  }

  // Whether `term` comes from a product without a bias, which could as well run at `position`, its
  // only reader's place, and would keep no memory alive for longer there.
  bool CanMove(ValueId term, int position) const {
    if (term >= old_values_ || old_.readers(term) != std::set{position}) return false;
    const int from = old_.producer(term);
    const Node& product = old_.node(from);
    if (product.AsOp<op::MatMul>() == nullptr || product.inputs.size() > 2) return false;
    int next = from + 1;
    while (old_.node(next).As<Op>() == nullptr) ++next;
    return next == position || std::ranges::all_of(product.inputs, [&](ValueId input) {
             return old_.node(old_.producer(input)).As<node::Input>() != nullptr ||
                    *old_.readers(input).rbegin() >= position;
           });
  }

  // The sum gets its addend's type. That must lose no digits that the Map keeps, and may be wider
  // than the term only if it leaves the Map nothing to do.
  bool TypesSuit(const Node& node, const Addition& addition) const {
    const op::Map& map = *node.AsMap();
    const TensorType& addend = type(addition.addend);
    if (addend.shape != map.shape || type(addition.term).shape != map.shape) return false;
    if (addend.dtype != type(addition.term).dtype) {
      return map.expression.results == std::vector{addition.instruction} && map.sums == 0 &&
             addend.dtype == DType::kFloat32 && type(node.outputs[0]).dtype == addend.dtype;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (map.expression.results[i] == addition.instruction &&
          type(node.outputs[i]).dtype != addend.dtype && addend.dtype != DType::kFloat32) {
        return false;
      }
    }
    return true;
  }

  // Adds the product once more, with its addend, and has the Map load that. Prune removes the
  // first.
  void Fold(const Addition& addition, Node& node) {
    Node product = old_.node(old_.producer(addition.term));
    new_.scope = node.scope;
    new_.scope.layer = product.scope.layer;
    const TensorType sum = {type(product.outputs[0]).shape, type(addition.addend).dtype};
    product.inputs.push_back(Reshape(Value(new_, addition.addend), sum.shape).id());
    product.outputs.clear();
    auto& map = std::get<op::Map>(std::get<Op>(node.kind));
    map.expression.code[addition.instruction] = {.op = Operator::kLoad,
                                                 .index = static_cast<int>(node.inputs.size())};
    node.inputs.push_back(Reshape(new_.AddNode(std::move(product), sum), map.shape).id());
  }

  // What is left of a Map. An output that would only be a copy becomes a view.
  void AddRest(const Node& node) {
    const op::Map& map = *node.AsMap();
    MapMerger merger;
    bool is_needed = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Instruction& result = map.expression.code[map.expression.results[i]];
      if (i < map.stored() && result.op == Operator::kLoad &&
          type(node.inputs[result.index]) == type(node.outputs[i])) {
        new_.nodes.push_back(
            {node::View{}, {node.inputs[result.index]}, {node.outputs[i]}, node.scope});
      } else {
        merger.Take(node, i);
        is_needed = true;
      }
    }
    if (is_needed) new_.nodes.push_back(merger.Finish(node).value());
  }

  const Editor old_;
  int64_t old_values_;  // Any value from this one on is a sum that has its addend already.
  Graph new_;
};

}  // namespace

Graph FoldAddends(const Graph& graph) { return Folder(graph).Run(); }

}  // namespace lionet
