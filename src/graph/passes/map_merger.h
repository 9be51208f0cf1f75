// Builds one Map from parts of several, with each distinct instruction and input once.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "graph/graph.h"

namespace lionet {

// The Maps have one shape, and no slices.
class MapMerger {
 public:
  // Values that the code has already, by their instructions. These are used in place of loads.
  using Known = std::map<ValueId, int>;

  // Appends what one output of a Map needs of its code, and returns the instruction that gives it.
  int Compute(const Node& node, size_t output, const Known& known = {});
  int Load(ValueId value);

  void Sum(ValueId value, int instruction, int64_t columns);
  // Computes one output of a Map, and stores or sums it as that Map did.
  void Take(const Node& node, size_t output, const Known& known = {});
  void TakeAll(const Node& node, const Known& known = {});
  void TakeExcept(const Node& node, const std::function<bool(ValueId output)>& dropped);

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<Instruction>& code() const { return expression_.code; }

  // With the shape and scope of `like`. Nothing if it is too large, or its sums differ in length.
  std::optional<Node> Finish(const Node& like) const;

 private:
  Expression expression_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::set<int> integers_;
  std::vector<int64_t> columns_;  // Of each sum.
};

// The time that the reader would take to compute that output of the maker too, in additions on a
// CPU. A GPU has far more to spare.
int AddedCost(const Node& reader, const Node& maker, size_t output);
// About what a CPU does while it waits for one more element from memory.
inline constexpr int kCostOfMoving = 12;

}  // namespace lionet
