// A shape is taken as its cuts: the products of its last 1, 2, ... sizes. A Map can be stated in
// any shape that has the cuts at which its broadcasts or draws change, so [T * N, D] with a bias
// and [T, N, D] with a draw meet in [T, N, D].
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

// What some Maps of as many elements ask of their shape.
struct Demands {
  std::set<int64_t> cuts;
  // The cuts on either side of each axis of samples, which must stay one axis.
  std::set<std::pair<int64_t, int64_t>> samples;
  bool shapes_differ = false;

  bool Satisfiable() const {
    const auto misfit = [](int64_t inner, int64_t outer) { return outer % inner != 0; };
    const auto whole = [&](const auto& axis) {
      return axis.first == axis.second || *cuts.upper_bound(axis.first) == axis.second;
    };
    return std::ranges::adjacent_find(cuts, misfit) == cuts.end() &&
           std::ranges::all_of(samples, whole);
  }

  // It begins with an axis of 1 if a draw has just one sample.
  Shape CommonShape() const {
    Shape shape(cuts.size());
    std::adjacent_difference(cuts.begin(), cuts.end(), shape.rbegin(), std::divides());
    if (shape.size() > 1) shape.pop_back();
    if (std::ranges::any_of(samples, [](const auto& axis) { return axis.first == axis.second; })) {
      shape.insert(shape.begin(), 1);
    }
    return shape;
  }
};

class Aligner {
 public:
  explicit Aligner(Graph& graph)
      : graph_(graph),
        roots_(graph.Roots()),
        nodes_(std::exchange(graph.nodes, {})),
        makers_(graph.types.size(), -1),
        groups_(nodes_.size()),
        demands_(nodes_.size()) {
    std::iota(groups_.begin(), groups_.end(), 0);
    for (int position = 0; position < std::ssize(nodes_); ++position) {
      const Node& node = nodes_[position];
      if (node.AsMap() == nullptr) continue;
      for (const ValueId output : node.outputs) makers_[output] = position;
      demands_[position] = DemandsOf(node);
    }
  }

  void Run() {
    // Those of one shape first, so that none is parted from another for a reshape's sake.
    Group(true);
    Group(false);
    for (int position = 0; position < std::ssize(nodes_); ++position) {
      Node& node = nodes_[position];
      if (node.As<node::View>() != nullptr) {
        Postpone(node.outputs[0], roots_[node.outputs[0]], node.scope);
      } else if (node.AsMap() != nullptr) {
        const Demands& demands = demands_[GroupOf(position)];
        AddMap(node, demands.shapes_differ ? demands.CommonShape() : node.AsMap()->shape);
      } else {
        Add(std::move(node));
      }
    }
    for (const Output& output : graph_.outputs) Provide(output.value);
  }

 private:
  Demands DemandsOf(const Node& node) const {
    const op::Map& map = *node.AsMap();
    const int64_t elements = ElementCount(map.shape);
    const Shape strides = DenseStrides(map.shape);
    Demands demands{{1, elements}, {}};
    const auto broadcast = [&](ValueId input) {
      return graph_.types[input].elements() != 1 && graph_.types[input].elements() != elements;
    };
    if (!map.expression.draws.empty() || std::ranges::any_of(node.inputs, broadcast)) {
      demands.cuts.insert(strides.begin(), strides.end());
    }
    for (const Draw& draw : map.expression.draws) {
      const int64_t stride = map.shape.empty() ? 1 : strides[draw.sample_axis];
      demands.samples.emplace(stride, map.shape.empty() ? 1 : stride * map.shape[draw.sample_axis]);
    }
    return demands;
  }

  int GroupOf(int position) {
    while (groups_[position] != position) position = groups_[position] = groups_[groups_[position]];
    return position;
  }

  void Group(bool of_one_shape) {
    for (int position = 0; position < std::ssize(nodes_); ++position) {
      const op::Map* map = nodes_[position].AsMap();
      if (map == nullptr) continue;
      for (const ValueId input : nodes_[position].inputs) {
        // Fusion copies a constant into its readers, whatever their shapes.
        const int maker = makers_[roots_[input]];
        if (maker < 0 || nodes_[maker].inputs.empty()) continue;
        const Shape& shape = nodes_[maker].AsMap()->shape;
        if ((shape == map->shape) == of_one_shape && ElementCount(shape) > 1 &&
            ElementCount(shape) == ElementCount(map->shape)) {
          Join(GroupOf(maker), GroupOf(position), !of_one_shape);
        }
      }
    }
  }

  void Join(int first, int second, bool shapes_differ) {
    Demands both = demands_[first];
    both.cuts.insert(demands_[second].cuts.begin(), demands_[second].cuts.end());
    both.samples.insert(demands_[second].samples.begin(), demands_[second].samples.end());
    both.shapes_differ = shapes_differ;
    if (!both.Satisfiable()) return;
    demands_[first] = std::move(both);
    groups_[second] = first;
  }

  // Restates a Map in `shape`. Its old outputs become views of new ones.
  void AddMap(Node node, const Shape& shape) {
    auto& map = std::get<op::Map>(std::get<Op>(node.kind));
    const bool restated = shape != map.shape;
    const Shape old_strides = DenseStrides(map.shape);
    const Shape strides = DenseStrides(shape);
    // The old axis of which a new one is part.
    const auto old_axis = [&](size_t axis) {
      return std::ranges::lower_bound(old_strides, strides[axis], std::greater()) -
             old_strides.begin();
    };
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      TensorType type = graph_.types[node.inputs[i]];
      const bool counter = std::ranges::count(map.expression.draws, i, &Draw::counter) > 0;
      if (restated && !counter && type.elements() > 1) {
        const bool whole = type.elements() == ElementCount(shape);
        const Shape old = std::exchange(type.shape, shape);
        for (size_t axis = 0; !whole && axis < shape.size(); ++axis) {
          if (shape[axis] > 1 && old[old_axis(axis)] == 1) type.shape[axis] = 1;
        }
      }
      node.inputs[i] = ViewOf(node.inputs[i], type, node.scope);
    }
    if (!restated) return Add(std::move(node));

    for (Draw& draw : map.expression.draws) {
      const Draw old = draw;
      draw.sample_axis = 0;
      draw.element_strides.assign(shape.size(), 0);
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis] == 1) continue;
        const auto from = old_axis(axis);
        draw.element_strides[axis] =
            old.element_strides[from] * (strides[axis] / old_strides[from]);
        if (from == old.sample_axis) draw.sample_axis = axis;
      }
    }
    map.shape = shape;
    for (ValueId& output : node.outputs) {
      const ValueId old = std::exchange(output, NewValue({shape, graph_.types[output].dtype}));
      renamed_[old] = output;
      Postpone(old, output, node.scope);
    }
    Add(std::move(node));
  }

  ValueId NewValue(TensorType type) {
    graph_.types.push_back(std::move(type));
    return static_cast<ValueId>(graph_.types.size() - 1);
  }

  // The one value of this type that the Maps use for this memory.
  ValueId ViewOf(ValueId value, const TensorType& type, const Scope& scope) {
    const ValueId root = renamed_.contains(roots_[value]) ? renamed_[roots_[value]] : roots_[value];
    if (graph_.types[root] == type) return root;
    const auto [view, is_new] = views_.try_emplace({root, type.shape});
    if (is_new) {
      view->second = NewValue(type);
      Postpone(view->second, root, scope);
    }
    return view->second;
  }

  void Postpone(ValueId view, ValueId of, const Scope& scope) {
    postponed_[view] = {node::View{}, {of}, {view}, scope};
  }

  void Provide(ValueId value) {
    if (auto view = postponed_.extract(value)) Add(std::move(view.mapped()));
  }

  void Add(Node node) {
    for (const ValueId input : node.inputs) Provide(input);
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  std::vector<ValueId> roots_;
  std::vector<Node> nodes_;  // As they were.
  std::vector<int> makers_;  // By value: the position of the Map that gives it, or -1.
  std::vector<int> groups_;  // By position: a forest, whose roots stand for their groups.
  std::vector<Demands> demands_;
  std::map<ValueId, ValueId> renamed_;
  std::map<std::pair<ValueId, Shape>, ValueId> views_;
  std::map<ValueId, Node> postponed_;
};

}  // namespace

Graph AlignMaps(Graph graph) {
  Aligner(graph).Run();
  return graph;
}

}  // namespace lionet
