// A graph while a pass replaces its nodes. It knows who writes and reads each piece of memory,
// whatever views lie in between.
#pragma once

#include <set>
#include <vector>

#include "graph/graph.h"

namespace lionet {

class Editor {
 public:
  explicit Editor(Graph graph);

  // Nodes keep their positions. The graph's outputs count as read at end().
  int end() const { return static_cast<int>(graph_.nodes.size()); }
  const Node& node(int position) const { return graph_.nodes[position]; }
  const TensorType& type(ValueId value) const { return graph_.types[value]; }

  // The value whose memory a view shares; else the value itself.
  ValueId root(ValueId value) const { return roots_[value]; }
  int producer(ValueId value) const { return producers_[root(value)]; }
  const std::set<int>& readers(ValueId value) const { return readers_[root(value)]; }
  // Which of its producer's outputs it is.
  size_t OutputIndex(ValueId value) const;
  // The position of the first node that reads any of this one's outputs.
  int FirstReader(int position) const;

  void Replace(int position, Node node);
  void Remove(int position) { Replace(position, {node::View{}, {}, {}, {}}); }

  // The graph, pruned, with each view just after the node that makes its memory.
  Graph Finish() &&;

 private:
  Graph graph_;
  std::vector<ValueId> roots_;
  std::vector<int> producers_;
  std::vector<std::set<int>> readers_;
};

}  // namespace lionet
