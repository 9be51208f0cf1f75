// Each Map, in order, takes in the Maps that feed it. A producer of the same shape moves to its
// consumer's place, which is sound if nothing in between reads it, and the values that others read
// later become further outputs. A constant or a single number is cheaper to compute again than to
// load, so such a producer is copied instead.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "graph/align_maps.h"
#include "graph/passes.h"

namespace lionet {
namespace {

// Within what a GPU kernel can take as arguments and hold in registers.
constexpr size_t kMaxTensors = 16;
constexpr size_t kMaxInstructions = 128;

// Builds one Map from several, with each distinct instruction once.
class MapMerger {
 public:
  // Appends a Map's code. Where `known` has an instruction for an input, that is used in place of
  // a load. Returns the instruction for each result.
  std::vector<int> Append(const Node& node, const std::map<ValueId, int>& known) {
    const Expression& source = node.AsMap()->expression;
    std::vector<int> moved;
    for (Instruction instruction : source.code) {
      if (instruction.op == Operator::kLoad) {
        const ValueId input = node.inputs[instruction.index];
        if (const auto found = known.find(input); found != known.end()) {
          moved.push_back(found->second);
          continue;
        }
        instruction.index = Intern(inputs_, input);
      } else if (instruction.op == Operator::kUniform) {
        Draw draw = source.draws[instruction.index];
        draw.counter = Intern(inputs_, node.inputs[draw.counter]);
        instruction.index = Intern(expression_.draws, draw);
      }
      // Keeps -0 apart from 0, which it equals.
      if (instruction.op == Operator::kConstant)
        instruction.index = std::signbit(instruction.constant) ? 1 : 0;
      for (int i = 0; i < Arity(instruction.op); ++i) {
        instruction.operands[i] = moved[instruction.operands[i]];
      }
      moved.push_back(Intern(expression_.code, instruction));
    }
    std::vector<int> results;
    results.reserve(source.results.size());
    for (const int result : source.results) results.push_back(moved[result]);
    return results;
  }

  void AddOutput(ValueId value, int instruction) {
    outputs_.push_back(value);
    expression_.results.push_back(instruction);
  }

  // Appends the consumer, whose shape and scope the merged node has; nothing if that is too large.
  std::optional<Node> Finish(const Node& consumer, const std::map<ValueId, int>& known) {
    const std::vector<int> results = Append(consumer, known);
    for (size_t i = 0; i < results.size(); ++i) AddOutput(consumer.outputs[i], results[i]);
    if (inputs_.size() + outputs_.size() > kMaxTensors ||
        expression_.code.size() > kMaxInstructions) {
      return std::nullopt;
    }
    return Node{op::Map{consumer.AsMap()->shape, expression_}, inputs_, outputs_, consumer.scope};
  }

 private:
  template <typename T>
  static int Intern(std::vector<T>& list, const T& item) {
    const auto position = std::ranges::find(list, item) - list.begin();
    if (position == std::ssize(list)) list.push_back(item);
    return static_cast<int>(position);
  }

  Expression expression_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
};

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
      if (graph_.nodes[position].AsMap() == nullptr) continue;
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
    const Node producer = graph_.nodes[position];
    const op::Map* map = producer.AsMap();
    if (map == nullptr || producer.inputs.empty() ||
        map->shape != graph_.nodes[consumer].AsMap()->shape) {
      return false;
    }
    if (HoldsMoreMemoryLater(position, consumer)) return false;
    MapMerger merger;
    const std::vector<int> results = merger.Append(producer, {});
    std::map<ValueId, int> known;
    for (size_t i = 0; i < results.size(); ++i) {
      const std::set<int>& readers = readers_[producer.outputs[i]];
      known[producer.outputs[i]] = results[i];
      if (readers.empty()) continue;
      if (*readers.begin() < consumer) return false;
      if (*readers.rbegin() > consumer) merger.AddOutput(producer.outputs[i], results[i]);
    }
    const std::optional<Node> merged = merger.Finish(graph_.nodes[consumer], known);
    if (!merged) return false;
    Replace(position, {node::View{}, {}, {}, {}});  // With no outputs, Prune drops it.
    Replace(consumer, *merged);
    return true;
  }

  // Moving a Map past heavy ops keeps its inputs alive there in place of its outputs. A running sum
  // of many gradients would so hold them all at once.
  bool HoldsMoreMemoryLater(int position, int consumer) const {
    const Node& producer = graph_.nodes[position];
    const auto dies_here = [&](ValueId input) {
      return *readers_[input].rbegin() == position &&
             graph_.types[input].shape == producer.AsMap()->shape;
    };
    const auto is_heavy = [](const Node& node) {
      return node.As<Op>() != nullptr && node.AsMap() == nullptr;
    };
    return std::ranges::count_if(producer.inputs, dies_here) > std::ssize(producer.outputs) &&
           std::any_of(graph_.nodes.begin() + position, graph_.nodes.begin() + consumer, is_heavy);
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
    const int result = merger.Append(producer, {})[0];
    const std::optional<Node> merged = merger.Finish(graph_.nodes[consumer], {{input, result}});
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
};

}  // namespace

Graph FuseMaps(Graph graph) {
  graph = AlignMaps(Prune(std::move(graph)));
  Fuser(graph).Run();
  return Prune(std::move(graph));
}

}  // namespace lionet
