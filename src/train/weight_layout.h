// The form in which the servers' parameters travel, and in which workers hold them. It is the
// servers' own, but for workers that multiply in 16 bits: a matrix that only products read is then
// rounded by its owner, as each product would have it rounded anyway. So no bit changes.
// A model that is only used is held likewise, and its frozen parameters in their own types.
#pragma once

#include <vector>

#include "base/range.h"
#include "graph/graph.h"
#include "net/net.h"

namespace lionet {

class WeightLayout {
 public:
  // `matrices` is the type of those that all of `nets` allow to be narrow.
  WeightLayout(const ParameterTable& table, const std::vector<const Net*>& nets, DType matrices,
               int holder = kServers);

  // Where these numbers of a group's block lie in a worker's copy of it.
  Range Bytes(ParameterGroup group, Range floats) const;

  // The rest is of the holder's block that is not frozen.

  DType TypeAt(int64_t number) const { return RunAt(number)->type; }
  // Whether a worker's copy of the range is anything but its floats.
  bool Converts(Range floats) const;
  // From the range's floats, in block 0, to a worker's copy of it, in block 1.
  Graph ConversionGraph(Range floats) const;
  // Has a net's graph read the worker's copy.
  void Relocate(Graph& graph) const;

 private:
  // Neighbouring parameters of one type.
  struct Run {
    Range floats;
    DType type = DType::kFloat32;
    int64_t first_byte = 0;

    int64_t ByteOf(int64_t number) const;
  };

  // The first that ends after the number. Past the block, that is an empty one.
  std::vector<Run>::const_iterator RunAt(int64_t number) const;

  ParameterGroup group_;
  std::vector<Run> runs_;
};

}  // namespace lionet
