// Mixed precision: which tensors are stored in 16 bits, within what each op's traits allow.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

// How a value is read, directly or through views.
struct Demand {
  bool leads_to_product = false;
  bool wide = false;        // Some reader, perhaps outside the graph, needs float32.
  bool narrow = false;      // Some reader needs 16 bits.
  bool either = false;      // Some reader would lose digits if it were narrowed for the others.
  bool normalised = false;  // A layer norm reads it.
};

// Whether a sum with it could leave float16's range. An infinity is the same in any type.
bool IsHuge(float number) { return std::isfinite(number) && std::abs(number) >= 0x1p15F; }

// Whether an operator's result may be as large as that operand, which a count that divides is not.
bool KeepsSize(Operator op, int operand) {
  if (op == Operator::kDivide) return operand == 0;
  if (op == Operator::kSelect) return operand > 0;
  constexpr std::array kKeepers = {Operator::kNegate, Operator::kAbs,      Operator::kRelu,
                                   Operator::kAdd,    Operator::kSubtract, Operator::kMultiply,
                                   Operator::kMin,    Operator::kMax};
  return std::ranges::count(kKeepers, op) > 0;
}

// For each result of the expression, given the same for its inputs.
std::vector<bool> HugeResults(const Expression& expression, const std::vector<bool>& inputs) {
  std::vector<bool> huge;
  for (const Instruction& step : expression.code) {
    bool any = step.op == Operator::kLoad ? inputs[step.index] : IsHuge(step.constant);
    for (int i = 0; i < Arity(step.op); ++i) {
      any = any || (KeepsSize(step.op, i) && huge[step.operands[i]]);
    }
    huge.push_back(any);
  }
  std::vector<bool> results;
  results.reserve(expression.results.size());
  for (const int result : expression.results) results.push_back(huge[result]);
  return results;
}

// By root, the values that hold such a constant, or come of one through ops that may keep its size.
std::vector<bool> MayBeHuge(const Graph& graph, const std::vector<ValueId>& roots) {
  std::vector<bool> huge(graph.types.size());
  for (const Node& node : graph.nodes) {
    if (const auto* constant = node.As<node::Constant>()) {
      huge[node.outputs[0]] = std::ranges::any_of(constant->numbers, IsHuge);
    }
    const Op* op = node.As<Op>();
    if (op == nullptr) continue;
    const OpTraits traits = TraitsOf(*op, graph.Types(node.inputs), graph.Types(node.outputs));
    std::vector<bool> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(huge[roots[input]]);
    const bool moves = traits.flops == 0 && std::count(inputs.begin(), inputs.end(), true) > 0;
    const op::Map* map = node.AsMap();
    const std::vector<bool> outputs = map != nullptr ? HugeResults(map->expression, inputs)
                                                     : std::vector(node.outputs.size(), moves);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      huge[node.outputs[i]] = traits.outputs[i] == Storage::kEither && outputs[i];
    }
  }
  return huge;
}

class Narrower {
 public:
  Narrower(DType narrow, const Graph& graph)
      : narrow_(narrow),
        old_(graph),
        roots_(graph.Roots()),
        demands_(graph.types.size()),
        huge_(MayBeHuge(graph, roots_)) {
    for (const Output& output : graph.outputs) demands_[roots_[output.value]].wide = true;
    std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) { Note(node); });
  }

  Graph Run() {
    new_.types = old_.types;
    new_.outputs = old_.outputs;
    for (const Node& node : old_.nodes) {
      new_.scope = node.scope;
      if (node.As<Op>() != nullptr) {
        AddOp(node);
        continue;
      }
      if (node.As<node::View>() != nullptr)
        type(node.outputs[0]).dtype = type(node.inputs[0]).dtype;
      new_.nodes.push_back(node);
    }
    return Prune(std::move(new_));
  }

 private:
  TensorType& type(ValueId value) { return new_.types[value]; }

  bool MayNarrow(ValueId root) const {
    return demands_[root].leads_to_product && !demands_[root].wide;
  }

  // A product's bias has the type of its result, and so depends on the node's readers.
  OpTraits Traits(const Node& node) const {
    OpTraits traits = TraitsOf(*node.As<Op>(), old_.Types(node.inputs), old_.Types(node.outputs));
    if (const auto* product = node.AsOp<op::MatMul>(); product != nullptr && !product->exact) {
      traits.inputs[2] = MayNarrow(node.outputs[0]) ? Storage::kNarrow : Storage::kWide;
    }
    // Probabilities keep their digits, unless they are an attention's, which a product rounds.
    if (node.AsOp<op::Softmax>() != nullptr && !demands_[node.outputs[0]].narrow) {
      traits.outputs[0] = Storage::kWide;
    }
    return traits;
  }

  // Every reader of the node's outputs has been noted.
  void Note(const Node& node) {
    if (node.As<node::Send>() != nullptr) demands_[roots_[node.inputs[0]]].wide = true;
    if (node.As<Op>() == nullptr) return;
    if (node.AsOp<op::LayerNorm>() != nullptr) demands_[roots_[node.inputs[0]]].normalised = true;
    const OpTraits traits = Traits(node);
    const bool leads = traits.flops > 0 || std::ranges::any_of(node.outputs, [&](ValueId output) {
                         return demands_[output].leads_to_product;
                       });
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Demand& demand = demands_[roots_[node.inputs[i]]];
      const Storage storage = traits.inputs[i];
      demand.leads_to_product |= leads;
      demand.wide |= storage == Storage::kWide;
      demand.narrow |= storage == Storage::kNarrow;
      // A bias's gradient may as well sum the very numbers that the weights' gradient multiplies.
      demand.either |= storage == Storage::kEither && node.AsOp<op::Sum>() == nullptr;
    }
  }

  bool IsLongSum(const Node& node) {
    const auto* product = node.AsOp<op::MatMul>();
    const Shape& y = type(node.outputs[0]).shape;
    return product != nullptr && product->transpose_a && y.size() == 2 &&
           type(node.inputs[0]).shape[0] >= kLongSum * std::ranges::max(y);
  }

  // Whether the op's main inputs are all narrow: not its parameters, and not what it broadcasts.
  bool ReadsNarrow(const Node& node, const OpTraits& traits) {
    if (traits.flops > 0) return !IsLongSum(node);
    bool any = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorType& input = type(node.inputs[i]);
      const bool broadcast =
          node.AsMap() != nullptr && input.elements() < type(node.outputs[0]).elements();
      if (broadcast || traits.inputs[i] != Storage::kEither) continue;
      if (input.dtype != narrow_) return false;
      any = true;
    }
    return any;
  }

  bool NeedsRange(const Node& maker, ValueId value) const {
    return narrow_ == DType::kFloat16 &&
           (huge_[value] || (maker.AsMap() != nullptr && demands_[value].normalised));
  }

  void AddOp(Node node) {
    const OpTraits traits = Traits(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (traits.inputs[i] == Storage::kNarrow) node.inputs[i] = Narrowed(node.inputs[i]);
    }
    const bool follows = ReadsNarrow(node, traits);
    std::vector<ValueId> to_widen;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ValueId& output = node.outputs[i];
      const Demand& demand = demands_[output];
      const Storage storage = traits.outputs[i];
      const bool asked = demand.narrow && !demand.either;
      const bool suits = asked || (follows && !NeedsRange(node, output));
      if (storage == Storage::kNarrow && demand.wide) {
        to_widen.push_back(output);
        output = NewTwin(output);
      } else if (storage == Storage::kNarrow ||
                 (storage == Storage::kEither && MayNarrow(output) && suits)) {
        type(output).dtype = narrow_;
      }
      if (node.AsMap() != nullptr) maps_[output] = {new_.nodes.size(), i};
    }
    new_.nodes.push_back(std::move(node));
    for (const ValueId wide : to_widen) AddConversion(twins_.at(wide), wide);
  }

  // The value in 16 bits. Each is converted once, just before its first such use; or by the Map
  // that makes it, which saves reading it again.
  ValueId Narrowed(ValueId value) {
    if (type(value).dtype == narrow_) return value;
    const ValueId root = roots_[value];
    if (!twins_.contains(root)) {
      const ValueId twin = NewTwin(root);
      if (const auto found = maps_.find(root); found != maps_.end()) {
        Node& maker = new_.nodes[found->second.first];
        std::vector<int>& results = std::get<op::Map>(std::get<Op>(maker.kind)).expression.results;
        results.push_back(results[found->second.second]);
        maker.outputs.push_back(twin);
      } else {
        AddConversion(root, twin);
      }
    }
    if (value == root) return twins_.at(root);
    return new_.AddNode({node::View{}, {twins_.at(root)}, {}, {}}, {type(value).shape, narrow_})
        .id();
  }

  ValueId NewTwin(ValueId root) {
    new_.types.push_back({type(root).shape, narrow_});
    return twins_[root] = static_cast<ValueId>(new_.types.size() - 1);
  }

  void AddConversion(ValueId from, ValueId to) {
    const Expression load = {.code = {{.op = Operator::kLoad}}, .draws = {}, .results = {0}};
    new_.nodes.push_back({op::Map{type(from).shape, load}, {from}, {to}, new_.scope});
  }

  DType narrow_;
  const Graph& old_;
  std::vector<ValueId> roots_;   // The value whose memory a view shares; else the value itself.
  std::vector<Demand> demands_;  // By root.
  std::vector<bool> huge_;       // Likewise.
  Graph new_;
  std::map<ValueId, ValueId> twins_;                   // The narrow copy of a wide root.
  std::map<ValueId, std::pair<size_t, size_t>> maps_;  // The new Map, and which of its outputs.
};

}  // namespace

Graph NarrowTo(DType narrow, const Graph& graph) { return Narrower(narrow, graph).Run(); }

}  // namespace lionet
