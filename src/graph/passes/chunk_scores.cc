// The scores [R, V] of a language model are far larger than anything else in it. The *head* is all
// nodes that touch them, or a value of their size that Maps join to them: the product that makes
// them, the loss, the ranks, the scores' gradient, and the products and sums that read that. Each
// of these works row by row, or sums over the rows, so the whole head can run on one chunk of rows
// after another. A head with any other node, or whose scores leave the graph, stays whole.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/range.h"
#include "graph/passes.h"

namespace lionet {
namespace {

// How a node runs on a chunk.
struct Split {
  std::vector<bool> by_rows;  // For each input, whether the node takes only the chunk's rows of it.
  bool sums = false;          // Its outputs are sums over the chunks, and not their rows joined.
};

class Chunker {
 public:
  Chunker(const Graph& graph, ValueId scores)
      : old_(graph),
        roots_(graph.Roots()),
        producers_(graph.Producers()),
        rows_(graph.types[scores].shape[0]),
        classes_(graph.types[scores].shape[1]) {
    FindHead(roots_[scores]);
  }

  // Nothing if the head must stay whole.
  std::optional<Graph> Run(int64_t most) {
    if (!SplitHead()) return std::nullopt;
    new_.types = old_.types;
    new_.outputs = old_.outputs;
    // The head runs at the place of its last node, so what reads its results before that waits.
    std::vector<bool> waits(old_.types.size());
    const auto is_late = [&](ValueId value) { return waits[roots_[value]]; };
    std::vector<Node> waiting;
    const int last = head_.rbegin()->first;
    for (int position = 0; position <= last; ++position) {
      const Node& node = old_.nodes[position];
      const bool late = std::ranges::any_of(node.inputs, is_late);
      if (head_.contains(position)) {
        if (late) return std::nullopt;  // A chunk would need a result of all chunks.
      } else if (late || std::ranges::any_of(node.inputs, [&](ValueId in) { return Makes(in); })) {
        for (const ValueId output : node.outputs) waits[output] = true;
        waiting.push_back(node);
      } else {
        new_.nodes.push_back(node);
      }
    }
    const int64_t size = ChunkRows(most);
    for (int64_t first = 0; first < rows_; first += size) {
      AddChunk({first, std::min(first + size, rows_)});
    }
    JoinResults();
    waiting.insert(waiting.end(), old_.nodes.begin() + last + 1, old_.nodes.end());
    std::ranges::move(waiting, std::back_inserter(new_.nodes));
    return Prune(std::move(new_));
  }

 private:
  bool IsWide(ValueId value) const { return wide_.contains(roots_[value]); }
  bool Makes(ValueId value) const { return head_.contains(producers_[roots_[value]]); }
  const Shape& shape(ValueId value) const { return old_.types[value].shape; }

  // Chunks of equal size share their kernels. Long ones fill a product's tiles, and 8 rows keep any
  // 16-bit product aligned.
  int64_t ChunkRows(int64_t most) const {
    for (const auto& [position, split] : head_) {
      const int64_t elements = old_.types[old_.nodes[position].outputs[0]].elements();
      if (split.sums) most = std::max(most, 2 * elements);
    }
    const int64_t rows = CeilDiv(rows_, CeilDiv(rows_ * classes_, most));
    return RoundUp(rows, int64_t{rows > 1024 ? 128 : 8});
  }

  void FindHead(ValueId scores) {
    std::multimap<ValueId, int> touching;  // The positions of a root's maker and readers.
    for (int position = 0; position < std::ssize(old_.nodes); ++position) {
      const Node& node = old_.nodes[position];
      if (node.As<node::View>() != nullptr) continue;
      for (const ValueId input : node.inputs) touching.emplace(roots_[input], position);
      for (const ValueId output : node.outputs) touching.emplace(output, position);
    }
    for (std::vector<ValueId> found = {scores}; !found.empty();) {
      const ValueId root = roots_[found.back()];
      found.pop_back();
      if (old_.types[root].elements() != rows_ * classes_ || !wide_.insert(root).second) continue;
      for (auto [entry, end] = touching.equal_range(root); entry != end; ++entry) {
        const Node& node = old_.nodes[entry->second];
        if (!head_.try_emplace(entry->second).second || node.AsMap() == nullptr) continue;
        found.insert(found.end(), node.inputs.begin(), node.inputs.end());
        found.insert(found.end(), node.outputs.begin(), node.outputs.end());
      }
    }
  }

  // Whether every node of the head can run on a chunk.
  bool SplitHead() {
    const int worker = old_.nodes[head_.begin()->first].scope.worker;
    for (auto& [position, split] : head_) {
      const Node& node = old_.nodes[position];
      std::optional<Split> found = SplitOf(node);
      if (!found || node.scope.worker != worker) return false;
      split = *std::move(found);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        if (Makes(input) && (!split.by_rows[i] || head_.at(producers_[roots_[input]]).sums)) {
          return false;
        }
      }
    }
    return std::ranges::none_of(old_.outputs, [&](const Output& out) { return IsWide(out.value); });
  }

  std::optional<Split> SplitOf(const Node& node) const {
    if (const op::Map* map = node.AsMap()) return SplitOfMap(*map, node);
    if (node.As<Op>() == nullptr) return std::nullopt;
    const Shape& first = shape(node.inputs[0]);
    if (node.AsOp<op::Sum>() != nullptr && first == Shape{1, rows_, classes_}) {
      return Split{{true}, true};
    }
    if (first.size() != 2 || first[0] != rows_) return std::nullopt;
    if (node.AsOp<op::SoftmaxLoss>() != nullptr || node.AsOp<op::LabelRank>() != nullptr) {
      return Split{{true, true}};
    }
    const auto* product = node.AsOp<op::MatMul>();
    if (product == nullptr) return std::nullopt;
    if (!product->transpose_a) return Split{{true, false, false}};
    if (product->transpose_b || node.inputs.size() > 2 || IsWide(node.outputs[0])) {
      return std::nullopt;
    }
    return Split{{true, true}, true};
  }

  std::optional<Split> SplitOfMap(const op::Map& map, const Node& node) const {
    if (!IsWide(node.outputs[0]) || map.shape.back() != classes_ || !map.expression.draws.empty()) {
      return std::nullopt;
    }
    Split split;
    for (const ValueId input : node.inputs) {
      const int64_t elements = old_.types[input].elements();
      const int64_t rows = elements == 1 ? 1 : elements / shape(input).back();
      if (rows != 1 && rows != rows_) return std::nullopt;
      split.by_rows.push_back(rows == rows_);
    }
    return split;
  }

  void AddChunk(Range rows) {
    std::map<ValueId, Value> parts;  // The chunk's rows, by root.
    const auto rows_of = [&](ValueId value) {
      if (!parts.contains(roots_[value])) {
        // Only floats can be sliced, and they hold any label exactly.
        const Value all = Reshape(Cast({new_, value}, DType::kFloat32), {rows_, -1});
        parts.emplace(roots_[value],
                      Cast(Slice(all, 0, rows.first, rows.size()), old_.types[value].dtype));
      }
      return parts.at(roots_[value]);
    };
    for (const auto& [position, split] : head_) {
      const Node& node = old_.nodes[position];
      new_.scope = node.scope;
      Op op = *node.As<Op>();
      auto* map = std::get_if<op::Map>(&op);
      if (map != nullptr) map->shape = {rows.size(), classes_};
      std::vector<Value> inputs;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        Shape wanted = map != nullptr ? Shape{1, -1} : shape(input);
        if (split.by_rows[i]) wanted[node.AsOp<op::Sum>() != nullptr ? 1 : 0] = rows.size();
        inputs.push_back(Reshape(split.by_rows[i] ? rows_of(input) : Value(new_, input), wanted));
      }
      const std::vector<Value> outputs = new_.AddOp(std::move(op), inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        parts.emplace(node.outputs[i], outputs[i]);
        if (IsWide(node.outputs[i])) continue;
        std::vector<Value>& results = results_[node.outputs[i]];
        if (split.sums && !results.empty()) {
          results[0] = results[0] + outputs[i];
        } else {
          results.push_back(outputs[i]);
        }
      }
    }
  }

  void JoinResults() {
    for (const auto& [value, results] : results_) {
      new_.scope = old_.nodes[producers_[value]].scope;
      const ValueId whole = Concat(results, 0).id();
      new_.nodes.push_back({node::View{}, {whole}, {value}, new_.scope});
    }
  }

  const Graph& old_;
  std::vector<ValueId> roots_;
  std::vector<int> producers_;
  int64_t rows_;
  int64_t classes_;
  std::set<ValueId> wide_;     // The roots of the scores' size, which are never made whole.
  std::map<int, Split> head_;  // By position.
  Graph new_;
  // For each of the head's other outputs: its chunks so far, or their sum.
  std::map<ValueId, std::vector<Value>> results_;
};

}  // namespace

Graph ChunkScores(Graph graph, int64_t most) {
  std::vector<ValueId> large;
  for (const Node& node : graph.nodes) {
    if (node.AsOp<op::SoftmaxLoss>() == nullptr) continue;
    const TensorType& scores = graph.types[node.inputs[0]];
    if (scores.elements() > most && scores.shape[0] > 1) large.push_back(node.inputs[0]);
  }
  for (const ValueId scores : large) {
    if (graph.Producers()[scores] < 0) continue;  // They were in an earlier loss's head.
    if (std::optional<Graph> chunked = Chunker(graph, scores).Run(most))
      graph = *std::move(chunked);
  }
  return graph;
}

}  // namespace lionet
