// Which bytes of an arena are taken at which times, and where a further tensor fits.
//
// A training step keeps most of its activations alive at once, so looking at each live tensor for
// each new one would be quadratic. Here a binary tree over time holds them as merged runs of bytes,
// and a search reads a logarithmic number of those lists.
#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"

namespace lionet {

class Occupancy {
 public:
  // Times lie in [0, end).
  explicit Occupancy(int64_t end);

  // The lowest offset from which `bytes` are free at all of these times.
  uint64_t LowestGap(Range times, uint64_t bytes);
  void Take(Range times, uint64_t offset, uint64_t bytes);

 private:
  // A set of offsets, as sorted runs that do not touch.
  class Runs {
   public:
    void Add(uint64_t begin, uint64_t end);
    // The lowest offset, from `offset` on, at which `bytes` meet no run.
    uint64_t Skip(uint64_t offset, uint64_t bytes) const;

   private:
    struct Run {
      uint64_t begin;
      uint64_t end;
    };
    std::vector<Run> runs_;
  };

  struct List {
    Runs taken;
    // Where searches through this list and those above it found no room for `sought` bytes. Lists
    // whose runs alternate are so walked once, and not by every search.
    Runs ruled_out;
    uint64_t sought = 0;
  };

  // Node 1 spans all times, and nodes 2n and 2n + 1 the halves of node n.
  struct Span {
    List throughout;  // Tensors that are alive in all of this span, but not in all of its parent.
    List within;      // Those, and the tensors of the spans below.
  };

  // The fewest nodes whose spans make up `times`.
  std::vector<size_t> Cover(Range times) const;
  // The lowest gap from `from` on, in `list` and in `throughout` of node `above` and its ancestors.
  uint64_t Search(List& list, size_t above, uint64_t from, uint64_t bytes);

  std::vector<Span> spans_;
};

}  // namespace lionet
