// Rolling an image, cutting it into windows and splitting their heads is a dozen copies, and the
// gradient of each slice is padded with zeros and added. All that they do is to put runs of
// elements in other places, so one Resample with a table of those places does the same.
#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"

namespace lionet {
namespace {

// A shorter run would cost more in its place than in its numbers.
constexpr int64_t kShortestRun = 16;
constexpr int64_t kLongestTable = 1 << 20;
constexpr size_t kMostMoves = 48;

// For each run of one of a value's `outer` parts: which run of the sources it is, or kZeros.
using Table = std::vector<int32_t>;
constexpr int32_t kZeros = -1;

// Says which nodes only move numbers.
class Moves {
 public:
  explicit Moves(const Graph& graph) : graph_(graph), kinds_(graph.nodes.size()) {
    for (int position = 0; position < graph_.end(); ++position) kinds_[position] = KindOf(position);
  }

  const Editor& graph() const { return graph_; }
  const Node& Maker(ValueId value) const { return graph_.node(graph_.producer(value)); }
  const std::vector<float>& Numbers(ValueId constant) const {
    return Maker(constant).As<node::Constant>()->numbers;
  }
  bool IsZeros(ValueId value) const { return kinds_[graph_.producer(value)] == Kind::kAllZeros; }
  bool IsMove(int position) const {
    return position < graph_.end() && kinds_[position] >= Kind::kFull;
  }
  // Whether a move makes it, and only moves read it.
  bool IsInner(ValueId value) const {
    return IsMove(graph_.producer(value)) &&
           std::ranges::all_of(graph_.readers(value), [&](int at) { return IsMove(at); });
  }
  // The inputs whose numbers it moves.
  static std::span<const ValueId> Moved(const Node& node) {
    return std::span(node.inputs)
        .first(node.AsOp<op::Resample>() != nullptr ? 1 : node.inputs.size());
  }

 private:
  enum class Kind { kOther, kAllZeros, kFull, kWithZeros };

  Kind KindOf(int position) const {
    const Node& node = graph_.node(position);
    if (node.outputs.size() != 1 || graph_.type(node.outputs[0]).dtype != DType::kFloat32) {
      return Kind::kOther;
    }
    const auto is_zero = [](float number) { return number == 0; };
    if (const auto* constant = node.As<node::Constant>()) {
      return std::ranges::all_of(constant->numbers, is_zero) ? Kind::kAllZeros : Kind::kOther;
    }
    const auto has_zeros = [&](ValueId input) {
      return IsZeros(input) || kinds_[graph_.producer(input)] == Kind::kWithZeros;
    };
    if (const op::Map* map = node.AsMap()) {
      const std::vector<Instruction>& code = map->expression.code;
      if (code.size() == 1 && (code[0] == Instruction() ||
                               (code[0].op == Operator::kLoad && IsZeros(node.inputs[0])))) {
        return Kind::kAllZeros;
      }
      const auto is_part = [&](ValueId input) {
        return has_zeros(input) && graph_.type(input).shape == map->shape;
      };
      const bool adds = code.size() == 3 && code[2].op == Operator::kAdd && node.inputs.size() == 2;
      return adds && std::ranges::all_of(node.inputs, is_part) ? Kind::kWithZeros : Kind::kOther;
    }
    if (node.AsOp<op::Resample>() != nullptr) {
      const auto is_constant = [&](ValueId input) {
        return Maker(input).As<node::Constant>() != nullptr;
      };
      if (!is_constant(node.inputs[1]) || !is_constant(node.inputs[2]) ||
          graph_.type(node.inputs[2]).shape[1] > 1) {
        return Kind::kOther;
      }
      const std::vector<float>& weights = Numbers(node.inputs[2]);
      const auto zeros = std::ranges::count(weights, 0);
      if (zeros + std::ranges::count(weights, 1) < std::ssize(weights)) return Kind::kOther;
      if (zeros > 0) return Kind::kWithZeros;
    } else if (node.AsOp<op::Slice>() != nullptr) {
      // A Map reads a slice where it lies.
      const auto is_map = [&](int at) {
        return at < graph_.end() && graph_.node(at).AsMap() != nullptr;
      };
      if (std::ranges::all_of(graph_.readers(node.outputs[0]), is_map)) return Kind::kOther;
    } else if (node.AsOp<op::Transpose>() == nullptr && node.AsOp<op::Concat>() == nullptr) {
      return Kind::kOther;
    }
    return std::ranges::any_of(Moved(node), has_zeros) ? Kind::kWithZeros : Kind::kFull;
  }

  const Editor graph_;
  std::vector<Kind> kinds_;
};

// The moves that lead up to one value. Each of their tensors is taken as [outer, runs, run], where
// all moves keep the first and the last axis as they are.
class Composition {
 public:
  Composition(const Moves& moves, ValueId result)
      : moves_(moves), result_(result), outer_(Elements(result)), run_(outer_) {
    Collect(result);
  }

  // Nothing if it would not move fewer bytes.
  std::optional<Value> AddTo(Graph& graph) {
    int64_t before = 0;
    int64_t after = Elements(result_);
    for (const ValueId value : made_) before += Elements(value);
    for (const ValueId source : sources_) after += sources_.size() > 1 ? Elements(source) : 0;
    const auto fits = [&](ValueId value) {
      return Elements(value) % (outer_ * run_) == 0 && Runs(value) <= kLongestTable;
    };
    if (visited_ > kMostMoves || after >= before || run_ < kShortestRun || sources_.empty() ||
        sources_.size() > 8 || !std::ranges::all_of(made_, fits) ||
        !std::ranges::all_of(sources_, fits)) {
      return std::nullopt;
    }
    std::vector<Value> parts;
    int32_t first = 0;
    for (const ValueId source : sources_) {
      Table& table = tables_[source] = Table(Runs(source));
      std::iota(table.begin(), table.end(), std::exchange(first, first + Runs(source)));
      parts.push_back(Reshape(Value(graph, source), {outer_, -1, run_}));
    }
    for (const ValueId value : made_) {
      std::optional<Table> table = TableOf(moves_.Maker(value));
      if (!table) return std::nullopt;
      tables_[value] = *std::move(table);
    }
    const Value all = Concat(parts, 1);
    const Table& table = tables_[result_];
    if (parts.size() == 1 && table == tables_[*sources_.begin()]) return all;
    std::vector<float> starts;
    std::vector<float> weights;
    for (const int32_t place : table) {
      starts.push_back(static_cast<float>(std::max(place, 0)));
      weights.push_back(place == kZeros ? 0 : 1);
    }
    const int64_t size = std::ssize(table);
    const Value places =
        graph.AddNode({node::Constant{starts}, {}, {}, {}}, {{size}, DType::kInt32});
    return graph.AddOp(op::Resample{}, {all, places, Constant(graph, {size, 1}, weights)})[0];
  }

 private:
  const Shape& ShapeOf(ValueId value) const { return moves_.graph().type(value).shape; }
  int64_t Elements(ValueId value) const { return ElementCount(ShapeOf(value)); }
  int64_t Runs(ValueId value) const { return Elements(value) / (outer_ * run_); }

  // The axes [first, end) are those that the transposition moves.
  static std::pair<int, int> MovedAxes(const std::vector<int>& order) {
    int first = 0;
    auto end = static_cast<int>(order.size());
    while (first < end && order[first] == first) ++first;
    while (end > first && order[end - 1] == end - 1) --end;
    return {first, end};
  }

  void Collect(ValueId root) {
    if (std::ranges::count(made_, root) > 0 || ++visited_ > kMostMoves) return;
    const Node& node = moves_.Maker(root);
    const Shape& x = ShapeOf(node.inputs[0]);
    if (const auto* transpose = node.AsOp<op::Transpose>()) {
      const auto [first, end] = MovedAxes(transpose->order);
      outer_ = std::gcd(outer_, ElementCount({x.begin(), x.begin() + first}));
      run_ = std::gcd(run_, ElementCount({x.begin() + end, x.end()}));
    } else if (node.AsMap() == nullptr) {
      int64_t step = node.AsOp<op::Resample>() != nullptr ? 1 : ShapeOf(root)[1];
      if (const auto* slice = node.AsOp<op::Slice>()) step = std::gcd(step, slice->start);
      for (const ValueId input : Moves::Moved(node)) step = std::gcd(step, ShapeOf(input)[1]);
      outer_ = std::gcd(outer_, x[0]);
      run_ = std::gcd(run_, step * x[2]);
    }
    for (const ValueId input : Moves::Moved(node)) {
      if (moves_.IsZeros(input)) continue;
      const ValueId from = moves_.graph().root(input);
      moves_.IsInner(from) ? Collect(from) : void(sources_.insert(from));
    }
    made_.push_back(root);
  }

  const Table& Known(ValueId value) {
    return tables_.try_emplace(moves_.graph().root(value), Runs(value), kZeros).first->second;
  }

  // Nothing for a sum whose parts overlap.
  std::optional<Table> TableOf(const Node& node) {
    const Table& x = Known(node.inputs[0]);
    if (const auto* transpose = node.AsOp<op::Transpose>()) {
      return Transposed(x, ShapeOf(node.inputs[0]), transpose->order);
    }
    Table y;
    if (node.AsMap() != nullptr) {
      y = Known(node.inputs[1]);
      for (size_t i = 0; i < y.size(); ++i) {
        if (x[i] != kZeros && std::exchange(y[i], x[i]) != kZeros) return std::nullopt;
      }
      return y;
    }
    // Appends entries [start, start + size) of the middle axis, in one row of the first.
    const auto append = [&](ValueId input, int64_t row, int64_t start, int64_t size) {
      const Shape& shape = ShapeOf(input);
      const auto first = Known(input).begin() + (row * shape[1] + start) * shape[2] / run_;
      y.insert(y.end(), first, first + size * shape[2] / run_);
    };
    const ValueId input = node.inputs[0];
    for (int64_t row = 0; row < ShapeOf(input)[0] / outer_; ++row) {
      if (const auto* slice = node.AsOp<op::Slice>()) {
        append(input, row, slice->start, slice->size);
      } else if (node.AsOp<op::Concat>() != nullptr) {
        for (const ValueId part : node.inputs) append(part, row, 0, ShapeOf(part)[1]);
      } else {
        for (size_t i = 0; const float weight : moves_.Numbers(node.inputs[2])) {
          const auto start = static_cast<int64_t>(moves_.Numbers(node.inputs[1])[i++]);
          weight != 0 ? append(input, row, start, 1)
                      : y.resize(y.size() + ShapeOf(input)[2] / run_, kZeros);
        }
      }
    }
    return y;
  }

  Table Transposed(const Table& x, const Shape& shape, const std::vector<int>& order) const {
    const auto [first, end] = MovedAxes(order);
    const Shape strides = DenseStrides(shape);
    // Each axis in turn, from the innermost, repeats the places so far at its own stride.
    Shape places(ElementCount({shape.begin() + end, shape.end()}) / run_);
    std::iota(places.begin(), places.end(), 0);
    const auto repeat = [&](int64_t times, int64_t stride) {
      const size_t count = places.size();
      for (size_t i = 0; i < (times - 1) * count; ++i) places.push_back(places[i] + stride);
    };
    for (int axis = end - 1; axis >= first; --axis)
      repeat(shape[order[axis]], strides[order[axis]] / run_);
    repeat(std::ssize(x) / std::ssize(places), std::ssize(places));
    Table y;
    y.reserve(x.size());
    for (const int64_t place : places) y.push_back(x[place]);
    return y;
  }

  const Moves& moves_;
  ValueId result_;
  int64_t outer_;
  int64_t run_;
  size_t visited_ = 0;
  std::vector<ValueId> made_;  // Each after those that it is made from.
  std::set<ValueId> sources_;
  std::map<ValueId, Table> tables_;
};

}  // namespace

Graph ComposeMoves(const Graph& graph) {
  const Moves moves(graph);
  Graph composed;
  composed.types = graph.types;
  composed.outputs = graph.outputs;
  for (int position = 0; const Node& node : graph.nodes) {
    composed.scope = node.scope;
    std::optional<Value> result;
    if (moves.IsMove(position++) && !moves.IsInner(node.outputs[0])) {
      result = Composition(moves, node.outputs[0]).AddTo(composed);
    }
    composed.nodes.push_back(result ? Node{node::View{}, {result->id()}, node.outputs, node.scope}
                                    : node);
  }
  return Prune(std::move(composed));
}

}  // namespace lionet
