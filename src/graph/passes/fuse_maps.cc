// Each Map, in order, takes in the Maps that feed it. A producer of the same shape moves to its
// consumer's place, which is sound if nothing in between reads it, and the values that others read
// later become further outputs. A constant or a single number is cheaper to compute again than to
// load, so such a producer is copied instead.
#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/map_merger.h"

namespace lionet {
namespace {

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), producers_(graph.Producers()), readers_(graph.types.size()) {
    for (int position = 0; position < std::ssize(graph.nodes); ++position) {
      for (const ValueId input : graph.nodes[position].inputs) readers_[input].insert(position);
    }
    for (const Output& output : graph.outputs) readers_[output.value].insert(End());
  }

  void Run() {
    for (int position = 0; position < End(); ++position) {
      if (graph_.nodes[position].AsMap() == nullptr) {
        if (graph_.nodes[position].As<Op>() != nullptr) last_heavy_ = position;
        continue;
      }
      while (MergeAnInput(position)) {
      }
    }
  }

 private:
  int End() const { return static_cast<int>(graph_.nodes.size()); }

  bool MergeAnInput(int consumer) {
    const std::vector<ValueId> inputs = graph_.nodes[consumer].inputs;
    return std::ranges::any_of(inputs, [&](ValueId input) {
      return MoveProducer(input, consumer) || CopyProducer(input, consumer);
    });
  }

  bool MoveProducer(ValueId input, int consumer) {
    const int position = producers_[input];
    const Node& producer = graph_.nodes[position];
    const op::Map* map = producer.AsMap();
    if (map == nullptr || producer.inputs.empty() ||
        map->shape != graph_.nodes[consumer].AsMap()->shape) {
      return false;
    }
    if (HoldsMoreMemoryLater(position)) return false;
    MapMerger merger;
    MapMerger::Known known;
    for (size_t i = 0; i < producer.outputs.size(); ++i) {
      const ValueId output = producer.outputs[i];
      const std::set<int>& readers = readers_[output];
      if (readers.empty()) continue;
      if (*readers.begin() < consumer) return false;
      known[output] = merger.Compute(producer, i);
      if (*readers.rbegin() > consumer) merger.Take(producer, i);
    }
    merger.TakeAll(graph_.nodes[consumer], known);
    std::optional<Node> merged = merger.Finish(graph_.nodes[consumer]);
    if (!merged) return false;
    Replace(position, {node::View{}, {}, {}, {}});  // With no outputs, Prune drops it.
    Replace(consumer, *std::move(merged));
    return true;
  }

  // Moving a Map past heavy ops keeps its inputs alive there in place of its outputs. A running sum
  // of many gradients would so hold them all at once.
  bool HoldsMoreMemoryLater(int position) const {
    const Node& producer = graph_.nodes[position];
    const auto dies_here = [&](ValueId input) {
      return *readers_[input].rbegin() == position &&
             graph_.types[input].shape == producer.AsMap()->shape;
    };
    return last_heavy_ > position &&
           std::ranges::count_if(producer.inputs, dies_here) > std::ssize(producer.outputs);
  }

  bool CopyProducer(ValueId input, int consumer) {
    ValueId source = input;
    while (graph_.nodes[producers_[source]].As<node::View>() != nullptr) {
      source = graph_.nodes[producers_[source]].inputs[0];
    }
    const Node& producer = graph_.nodes[producers_[source]];
    const op::Map* map = producer.AsMap();
    if (map == nullptr || producer.outputs.size() != 1 || !map->expression.draws.empty() ||
        (!producer.inputs.empty() && ElementCount(map->shape) != 1)) {
      return false;
    }
    MapMerger merger;
    merger.TakeAll(graph_.nodes[consumer], {{input, merger.Compute(producer, 0)}});
    const std::optional<Node> merged = merger.Finish(graph_.nodes[consumer]);
    if (merged) Replace(consumer, *merged);
    return merged.has_value();
  }

  void Replace(int position, Node node) {
    for (const ValueId input : graph_.nodes[position].inputs) readers_[input].erase(position);
    for (const ValueId input : node.inputs) readers_[input].insert(position);
    for (const ValueId output : node.outputs) producers_[output] = position;
    graph_.nodes[position] = std::move(node);
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::set<int>> readers_;  // The graph's outputs are read at End().
  int last_heavy_ = -1;                 // The last op so far that is no Map.
};

}  // namespace

Graph FuseMaps(Graph graph) {
  graph = AlignMaps(Prune(std::move(graph)));
  Fuser(graph).Run();
  return Prune(std::move(graph));
}

}  // namespace lionet
