#include "graph/passes/precision.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

template <typename... Kinds>
bool Is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

bool IsConvolution(const Op& op) { return Is<op::Conv, op::ConvGradInput, op::ConvGradWeight>(op); }

bool IsProduct(const Op& op) { return InputStorage(op, 0) == Storage::kNarrow; }

// How a value is read, directly or through views.
struct Demand {
  bool leads_to_product = false;
  bool wide = false;    // Some reader, perhaps outside the graph, needs float32.
  bool narrow = false;  // Some reader needs bfloat16.
  bool either = false;  // Some reader would lose digits if it were narrowed for the others.
};

class Narrower {
 public:
  explicit Narrower(const Graph& graph)
      : old_(graph), roots_(graph.Roots()), demands_(graph.types.size()) {
    for (const Output& output : graph.outputs) demands_[roots_[output.value]].wide = true;
    std::for_each(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) { Note(node); });
  }

  Graph Run() {
    new_.types = old_.types;
    new_.outputs = old_.outputs;
    for (const Node& node : old_.nodes) {
      new_.scope = node.scope;
      if (const Op* op = node.As<Op>()) {
        AddOp(*op, node);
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

  // It depends on the node's readers.
  Storage Wanted(const Op& op, const Node& node, size_t input) const {
    if (!Is<op::MatMul>(op) || input < 2) return InputStorage(op, input);
    return MayNarrow(node.outputs[0]) ? Storage::kNarrow : Storage::kWide;
  }

  // Every reader of the node's outputs has been noted.
  void Note(const Node& node) {
    if (node.As<node::Send>() != nullptr) demands_[roots_[node.inputs[0]]].wide = true;
    const Op* op = node.As<Op>();
    if (op == nullptr) return;
    const bool leads = IsProduct(*op) || std::ranges::any_of(node.outputs, [&](ValueId output) {
                         return demands_[output].leads_to_product;
                       });
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Demand& demand = demands_[roots_[node.inputs[i]]];
      const Storage storage = Wanted(*op, node, i);
      demand.leads_to_product |= leads;
      demand.wide |= storage == Storage::kWide;
      demand.narrow |= storage == Storage::kNarrow;
      // A bias's gradient may as well sum the very numbers that the weights' gradient multiplies.
      demand.either |= storage == Storage::kEither && !Is<op::Sum>(*op);
    }
  }

  // Whether the op's main inputs are all narrow: not its parameters, and not what it broadcasts.
  bool ReadsNarrow(const Op& op, const Node& node) {
    if (IsProduct(op)) return true;
    bool any = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorType& input = type(node.inputs[i]);
      const bool broadcast = Is<op::Map>(op) && input.elements() < type(node.outputs[0]).elements();
      if (input.dtype == DType::kInt32 || broadcast || InputStorage(op, i) == Storage::kWide)
        continue;
      if (input.dtype == DType::kFloat32) return false;
      any = true;
    }
    return any;
  }

  void AddOp(const Op& op, Node node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (Wanted(op, node, i) == Storage::kNarrow) node.inputs[i] = Narrowed(node.inputs[i]);
    }
    const bool follows = ReadsNarrow(op, node);
    std::vector<ValueId> to_widen;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ValueId& output = node.outputs[i];
      const Demand& demand = demands_[output];
      const Storage storage = OutputStorage(op, i);
      const bool asked = demand.narrow && !demand.either;
      if (storage == Storage::kNarrow && demand.wide) {
        to_widen.push_back(output);
        output = NewTwin(output);
      } else if (storage == Storage::kNarrow ||
                 (storage == Storage::kEither && MayNarrow(output) && (follows || asked))) {
        type(output).dtype = DType::kBfloat16;
      }
      if (Is<op::Map>(op)) maps_[output] = {new_.nodes.size(), i};
    }
    new_.nodes.push_back(std::move(node));
    for (const ValueId wide : to_widen) AddConversion(twins_.at(wide), wide);
  }

  // The value in bfloat16. Each is converted once, just before its first such use; or by the Map
  // that makes it, which saves reading it again.
  ValueId Narrowed(ValueId value) {
    if (type(value).dtype == DType::kBfloat16) return value;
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
    return new_
        .AddNode({node::View{}, {twins_.at(root)}, {}, {}}, {type(value).shape, DType::kBfloat16})
        .id();
  }

  ValueId NewTwin(ValueId root) {
    new_.types.push_back({type(root).shape, DType::kBfloat16});
    return twins_[root] = static_cast<ValueId>(new_.types.size() - 1);
  }

  void AddConversion(ValueId from, ValueId to) {
    const Expression load = {.code = {{.op = Operator::kLoad}}, .draws = {}, .results = {0}};
    new_.nodes.push_back({op::Map{type(from).shape, load}, {from}, {to}, new_.scope});
  }

  const Graph& old_;
  std::vector<ValueId> roots_;   // The value whose memory a view shares; else the value itself.
  std::vector<Demand> demands_;  // By root.
  Graph new_;
  std::map<ValueId, ValueId> twins_;                   // The narrow copy of a wide root.
  std::map<ValueId, std::pair<size_t, size_t>> maps_;  // The new Map, and which of its outputs.
};

}  // namespace

Storage InputStorage(const Op& op, size_t input) {
  if (IsConvolution(op)) return Storage::kNarrow;
  if (Is<op::MatMul>(op)) return input < 2 ? Storage::kNarrow : Storage::kEither;
  if (Is<op::Attention>(op)) return input == 0 ? Storage::kNarrow : Storage::kWide;
  if (Is<op::AttentionGrad>(op)) return input < 2 || input == 3 ? Storage::kNarrow : Storage::kWide;
  if (Is<op::Map, op::Concat, op::PoolGrad>(op)) return Storage::kEither;
  const size_t data = Is<op::LrnGrad, op::LayerNormGrad>(op) ? 2 : 1;
  return input < data ? Storage::kEither : Storage::kWide;
}

Storage OutputStorage(const Op& op, size_t output) {
  if (const auto* map = std::get_if<op::Map>(&op)) {
    return output < map->stored() ? Storage::kEither : Storage::kWide;
  }
  if (output > 0 || Is<op::Sum, op::GatherGrad, op::Moments, op::LayerNormGrad, op::Softmax,
                       op::SoftmaxLoss, op::LabelRank, op::TopK>(op)) {
    return Storage::kWide;
  }
  // cuDNN writes the type that it reads, whereas cuBLASLt can write float32.
  return IsProduct(op) && !Is<op::MatMul>(op) ? Storage::kNarrow : Storage::kEither;
}

Graph NarrowToBf16(const Graph& graph) { return Narrower(graph).Run(); }

}  // namespace lionet
