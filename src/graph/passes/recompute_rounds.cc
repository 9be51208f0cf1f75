// A value is *dropped* if a round's forward pass makes it, and only that round and the backward
// pass read it. Backward reads a copy instead, made when it first needs it, so the memory plan sees
// the original die within its round. Random draws are functions of a counter, and so come out
// alike.
#include <map>
#include <set>
#include <utility>

#include "graph/passes.h"

namespace lionet {
namespace {

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : old_(graph),
        roots_(graph.Roots()),
        producers_(graph.Producers()),
        dropped_(graph.types.size()) {
    for (const Node& node : graph.nodes) {
      if (node.As<node::View>() != nullptr || node.scope.backward) continue;
      const bool is_op = node.As<Op>() != nullptr;
      for (const ValueId input : node.inputs) {
        if (!is_op || Maker(input).scope.round != node.scope.round) dropped_[roots_[input]] = false;
      }
      for (const ValueId output : node.outputs) dropped_[output] = is_op && node.scope.round;
    }
    for (const Output& output : graph.outputs) dropped_[roots_[output.value]] = false;
  }

  Graph Run() {
    new_.types = old_.types;
    new_.outputs = old_.outputs;
    for (Node node : old_.nodes) {
      if (node.scope.backward && node.As<Op>() != nullptr) {
        for (const int position : MissingNodes(node)) Copy(old_.nodes[position]);
        ReadCopies(node);
      }
      new_.nodes.push_back(std::move(node));
    }
    return Prune(std::move(new_));
  }

 private:
  const Node& Maker(ValueId value) const { return old_.nodes[producers_[roots_[value]]]; }

  // The positions of the forward nodes that must run again before this one can.
  std::set<int> MissingNodes(const Node& reader) const {
    std::set<int> missing;
    for (std::vector<ValueId> wanted = reader.inputs; !wanted.empty();) {
      const ValueId root = roots_[wanted.back()];
      wanted.pop_back();
      if (!dropped_[root] || copies_.contains(root) || !missing.insert(producers_[root]).second) {
        continue;
      }
      wanted.insert(wanted.end(), Maker(root).inputs.begin(), Maker(root).inputs.end());
    }
    return missing;
  }

  void Copy(Node node) {
    ReadCopies(node);
    for (ValueId& output : node.outputs) {
      new_.types.push_back(old_.types[output]);
      const auto copy = static_cast<ValueId>(new_.types.size() - 1);
      if (dropped_[output]) copies_[output] = copy;
      output = copy;
    }
    new_.nodes.push_back(std::move(node));
  }

  void ReadCopies(Node& node) {
    new_.scope = node.scope;
    for (ValueId& input : node.inputs) {
      const auto copy = copies_.find(roots_[input]);
      if (copy == copies_.end()) continue;
      input = new_.AddNode({node::View{}, {copy->second}, {}, {}}, old_.types[input]).id();
    }
  }

  const Graph& old_;
  std::vector<ValueId> roots_;
  std::vector<int> producers_;
  std::vector<bool> dropped_;  // By root.
  Graph new_;
  std::map<ValueId, ValueId> copies_;  // Of the dropped roots that have been computed again.
};

}  // namespace

Graph RecomputeRounds(const Graph& graph) { return Recomputer(graph).Run(); }

}  // namespace lionet
