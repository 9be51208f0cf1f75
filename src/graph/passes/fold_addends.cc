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

// An instruction of a Map that adds one of its inputs to some others, which are products' results.
struct Addition {
  int instruction = 0;
  ValueId addend = 0;
  std::vector<std::pair<int64_t, ValueId>> terms;  // After their operations, in rising order.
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

  // The product with the most arithmetic can hide the most traffic, so it should not be the addend.
  std::optional<Addition> BestAddition(const Node& node, int position) const {
    if (node.AsMap() == nullptr) return std::nullopt;
    const std::vector<Instruction>& code = node.AsMap()->expression.code;
    const auto worth = [](const Addition& one) {
      return std::pair(one.terms.size(), one.terms.back().first);
    };
    std::optional<Addition> best;
    for (int at = 0; at < std::ssize(code); ++at) {
      for (int side = 0; side < 2 && code[at].op == Operator::kAdd; ++side) {
        const Instruction& other = code[code[at].operands[1 - side]];
        if (other.op != Operator::kLoad) continue;
        Addition addition{at, node.inputs[other.index], {}};
        if (!FindTerms(node, position, code[at].operands[side], addition) ||
            !TypesSuit(node, addition)) {
          continue;
        }
        std::ranges::sort(addition.terms);
        if (!best || worth(addition) > worth(*best)) best = std::move(addition);
      }
    }
    return best;
  }

  // Whether the instruction is a sum of products that can move, and that nothing else needs.
  bool FindTerms(const Node& node, int position, int instruction, Addition& addition) const {
    const Instruction& step = node.AsMap()->expression.code[instruction];
    if (Uses(*node.AsMap(), instruction) > 1) return false;
    if (step.op == Operator::kAdd) {
      return FindTerms(node, position, step.operands[0], addition) &&
             FindTerms(node, position, step.operands[1], addition);
    }
    if (step.op != Operator::kLoad) return false;
    const ValueId term = node.inputs[step.index];
    if (type(term).shape != node.AsMap()->shape || !CanMove(term, position)) return false;
    const Node& product = old_.node(old_.producer(term));
    addition.terms.emplace_back(Flops(*product.As<Op>(), new_.Types(product.inputs)), term);
    return true;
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
  // only reader's place, and would hold no more memory until then.
  bool CanMove(ValueId term, int position) const {
    if (term >= old_values_ || old_.readers(term) != std::set{position}) return false;
    const int from = old_.producer(term);
    const Node& product = old_.node(from);
    const auto* settings = product.AsOp<op::MatMul>();
    if (settings == nullptr || settings->exact || product.inputs.size() > 2) return false;
    int64_t growth = -static_cast<int64_t>(type(term).bytes());
    int next = from + 1;
    while (old_.node(next).As<Op>() == nullptr) ++next;
    for (const ValueId input : product.inputs) {
      const bool lasts = old_.node(old_.producer(input)).As<Op>() == nullptr ||
                         *old_.readers(input).rbegin() >= position;
      if (!lasts) growth += type(input).bytes();
    }
    return next == position || growth <= 0;
  }

  // The sum gets its addend's type. That must lose no digits that the Map keeps, and may be wider
  // than the term only if it leaves the Map nothing to do.
  bool TypesSuit(const Node& node, const Addition& addition) const {
    const op::Map& map = *node.AsMap();
    const TensorType& addend = type(addition.addend);
    if (addend.shape != map.shape) return false;
    // Several terms join only a partial sum. A residual stream is far greater than an adapter's
    // term, which rounding would so remove.
    const bool is_partial =
        addition.addend >= old_values_ || old_.readers(addition.addend).size() == 1;
    if (addition.terms.size() > 1 && !is_partial) return false;
    if (std::ranges::any_of(addition.terms,
                            [&](auto term) { return type(term.second) != addend; })) {
      return addition.terms.size() == 1 &&
             map.expression.results == std::vector{addition.instruction} && map.sums == 0 &&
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

  // Adds the products once more, each to the sum so far, and has the Map load the last sum. Prune
  // removes them from their old places.
  void Fold(const Addition& addition, Node& node) {
    Value sum(new_, addition.addend);
    for (const auto& [flops, term] : addition.terms) {
      Node product = old_.node(old_.producer(term));
      new_.scope = node.scope;
      new_.scope.layer = product.scope.layer;
      sum = Reshape(sum, type(product.outputs[0]).shape);
      product.inputs.push_back(sum.id());
      sum = new_.AddNode(std::move(product), sum.type());
    }
    auto& map = std::get<op::Map>(std::get<Op>(node.kind));
    map.expression.code[addition.instruction] = {.op = Operator::kLoad,
                                                 .index = static_cast<int>(node.inputs.size())};
    node.inputs.push_back(Reshape(sum, map.shape).id());
    // What led up to the addition is dead now, and must not be found again.
    MapMerger merger;
    merger.TakeAll(node);
    node = merger.Finish(node).value();
  }

  // What is left of a Map. An output that would only be a copy becomes a view, which the Map reads
  // as everyone else does.
  void AddRest(Node node) {
    const op::Map& map = *node.AsMap();
    std::set<ValueId> views;
    for (size_t i = 0; i < map.stored(); ++i) {
      const Instruction& result = map.expression.code[map.expression.results[i]];
      if (result.op != Operator::kLoad) continue;
      ValueId& input = node.inputs[result.index];
      if (type(input) != type(node.outputs[i])) continue;
      new_.nodes.push_back({node::View{}, {input}, {node.outputs[i]}, node.scope});
      views.insert(input = node.outputs[i]);
    }
    if (views.size() == node.outputs.size()) return;
    MapMerger merger;
    merger.TakeExcept(node, [&](ValueId output) { return views.contains(output); });
    new_.nodes.push_back(merger.Finish(node).value());
  }

  const Editor old_;
  int64_t old_values_;  // Any value from this one on is a sum that has its addend already.
  Graph new_;
};

}  // namespace

Graph FoldAddends(const Graph& graph) { return Folder(graph).Run(); }

}  // namespace lionet
