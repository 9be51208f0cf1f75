// One backward walk over the nodes. Two kinds of gradient wait until the walk reaches the value
// that they are for, so that a recurrent cell's time steps are served together:
//   - those of a value's slices are joined, rather than each padded with zeros and added;
//   - those of a matrix that one layer multiplies by many times are one product, of all the rows.
#include "graph/differentiate.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/gradient_rules.h"

namespace lionet {
namespace {

// Which values change with a variable. No gradient is made for any other, such as the data.
std::vector<bool> Dependents(const Graph& graph, const std::vector<ValueId>& variables) {
  std::vector<bool> depends(graph.types.size());
  for (const ValueId variable : variables) depends[variable] = true;
  for (const Node& node : graph.nodes) {
    const auto* view = node.As<node::View>();
    if (view != nullptr && view->gradient_factor == 0) continue;
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return depends[input]; })) continue;
    for (const ValueId output : node.outputs) {
      depends[output] = graph.types[output].dtype == DType::kFloat32;
    }
  }
  return depends;
}

class BackwardWalk {
 public:
  BackwardWalk(Graph& graph, const std::vector<ValueId>& variables)
      : graph_(graph),
        forward_(graph.nodes),
        producers_(graph.Producers()),
        depends_(Dependents(graph, variables)),
        gradients_(graph.types.size()) {}

  void Run(const std::vector<Term>& objective) {
    CountProducts(objective);
    for (const Term& term : objective) {
      if (!depends_[term.value]) continue;
      graph_.scope = Home(term.value);
      Accumulate(term.value, Fill(graph_, graph_.types[term.value].shape, term.weight));
    }
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
    for (auto node = forward_.rbegin(); node != forward_.rend(); ++node) {
      for (const ValueId output : node->outputs) {
        JoinSlices(output);
        JoinProducts(output);
      }
      const auto reached = [&](ValueId output) { return gradients_[output].has_value(); };
      if (std::ranges::any_of(node->outputs, reached)) Visit(*node);
    }
  }

  const Gradient& gradient(ValueId value) const { return gradients_[value]; }

 private:
  struct Products {
    std::vector<Value> rows;
    std::vector<Value> gradients;
  };

  const Scope& Home(ValueId value) const { return forward_[producers_[value]].scope; }

  bool MultipliesRowsByOwnMatrix(const Node& node) const {
    const auto* product = node.AsOp<op::MatMul>();
    if (product == nullptr || product->transpose_a || product->exact) return false;
    const Scope& home = Home(node.inputs[1]);
    return graph_.types[node.inputs[1]].shape.size() == 2 && home.layer == node.scope.layer &&
           home.worker == node.scope.worker;
  }

  // Only those that the objective needs: a gradient that waits for no other would hold its memory.
  void CountProducts(const std::vector<Term>& objective) {
    std::vector<bool> needed(graph_.types.size());
    for (const Term& term : objective) needed[term.value] = true;
    for (size_t position = forward_.size(); position-- > 0;) {
      const Node& node = forward_[position];
      if (std::ranges::none_of(node.outputs, [&](ValueId y) -> bool { return needed[y]; }))
        continue;
      for (const ValueId input : node.inputs) needed[input] = true;
      if (MultipliesRowsByOwnMatrix(node)) ++product_counts_[node.inputs[1]];
    }
  }

  // The gradients from several consumers are summed where the value itself was made.
  void Accumulate(ValueId value, Value gradient) {
    graph_.scope = Home(value);
    Gradient& sum = gradients_[value];
    sum = sum ? *sum + gradient : gradient;
  }

  void Visit(const Node& node) {
    const auto rule = InputGradients(graph_, node, producers_, gradients_);
    const Gradient dy = gradients_[node.outputs[0]];
    // Last input first: parameters come after data, and their gradients are the ones to send.
    for (int i = static_cast<int>(node.inputs.size()) - 1; i >= 0; --i) {
      const ValueId input = node.inputs[i];
      if (!depends_[input]) continue;
      graph_.scope = node.scope;
      if (const auto* slice = node.AsOp<op::Slice>(); slice != nullptr && dy) {
        slices_[input].emplace(slice->start, *dy);
      } else if (i == 1 && dy && MultipliesRowsByOwnMatrix(node) && product_counts_[input] > 1) {
        Products& products = products_[input][node.AsOp<op::MatMul>()->transpose_b];
        products.rows.emplace_back(graph_, node.inputs[0]);
        products.gradients.push_back(*dy);
      } else if (const Gradient dx = rule(i)) {
        Accumulate(input, *dx);
      }
    }
  }

  // Each round joins slices that do not overlap, with zeros in the gaps.
  void JoinSlices(ValueId value) {
    auto waiting = slices_.extract(value);
    if (!waiting) return;
    const Shape shape = graph_.types[value].shape;
    graph_.scope = Home(value);
    for (std::multimap<int64_t, Value>& left = waiting.mapped(); !left.empty();) {
      std::vector<Value> parts;
      int64_t end = 0;
      const auto pad_to = [&](int64_t start) {
        if (start > end) parts.push_back(Fill(graph_, {shape[0], start - end, shape[2]}, 0));
      };
      for (auto next = left.begin(); next != left.end(); next = left.lower_bound(end)) {
        pad_to(next->first);
        parts.push_back(next->second);
        end = next->first + next->second.size(1);
        left.erase(next);
      }
      pad_to(shape[1]);
      Accumulate(value, Concat(parts, 1));
    }
  }

  // With y_t = x_t B for each t: dB = (all x_t)^T (all dy_t).
  void JoinProducts(ValueId value) {
    const auto waiting = products_.extract(value);
    if (!waiting) return;
    graph_.scope = Home(value);
    for (const auto& [transposed, products] : waiting.mapped()) {
      const Value x = Concat(products.rows, 0);
      const Value dy = Concat(products.gradients, 0);
      const MatMulOptions options{.transpose_a = true};
      Accumulate(value, transposed ? MatMul(dy, x, options) : MatMul(x, dy, options));
    }
  }

  Graph& graph_;
  std::vector<Node> forward_;
  std::vector<int> producers_;
  std::vector<bool> depends_;
  std::vector<Gradient> gradients_;
  std::map<ValueId, int> product_counts_;
  std::map<ValueId, std::multimap<int64_t, Value>> slices_;  // Their gradients, by their start.
  std::map<ValueId, std::map<bool, Products>> products_;     // By whether the matrix is transposed.
};

}  // namespace

std::vector<Gradient> Differentiate(Graph& graph, const std::vector<Term>& objective,
                                    const std::vector<ValueId>& variables) {
  BackwardWalk walk(graph, variables);
  walk.Run(objective);
  std::vector<Gradient> result;
  result.reserve(variables.size());
  for (const ValueId variable : variables) result.push_back(walk.gradient(variable));
  return result;
}

}  // namespace lionet
