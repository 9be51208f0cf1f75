// Parts of blocks that have no memory of their own. Each lies in the arena for a *stay*, around the
// nodes that touch it: a weight from its fetching to its last use, and a gradient from its making
// until it has been sent.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace lionet {

// No value lies across its ends, which are multiples of kAlignment.
struct BlockWindow {
  Location at;
  uint64_t bytes = 0;
  int id = 0;  // The caller's own.
};

struct Streaming {
  struct Sent {
    BlockWindow window;
    BlockWindow after;  // It does not leave before the last use of this.
  };

  std::vector<BlockWindow> fetched{};  // Only read. One may have several stays.
  std::vector<Sent> sent{};            // In the order in which they are to leave.
};

// Its memory is held for the positions [first, end).
struct Stay {
  BlockWindow window;
  bool fetched = false;
  size_t first = 0;
  // A fetched window must be whole before this position. One that is sent is whole by then.
  size_t ready = 0;
  size_t end = 0;
};

// A value in a block, and the position of a node that reads or writes it.
struct Touch {
  Location at;
  size_t position = 0;
};

// `touches` are in order, and all before `end`. The stays that are sent come last, in their order.
std::vector<Stay> PlanStays(const Streaming& streaming, const std::vector<Touch>& touches,
                            size_t end);

}  // namespace lionet
