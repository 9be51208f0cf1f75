// Finds which of many stretches of blocks overlap a given one, without looking at each.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace lionet {

class BlockIndex {
 public:
  struct Entry {
    Location at;
    uint64_t bytes = 0;
    size_t id = 0;  // The caller's own.
  };

  explicit BlockIndex(std::vector<Entry> entries = {}) : entries_(std::move(entries)) {
    std::ranges::sort(entries_, {}, Begin);
    Place reach;
    for (const Entry& entry : entries_) reaches_.push_back(reach = std::max(reach, End(entry)));
  }

  // Their ids, in no particular order.
  std::vector<size_t> Overlapping(Location at, uint64_t bytes) const {
    const Entry sought{at, bytes};
    std::vector<size_t> ids;
    auto i = std::ranges::upper_bound(reaches_, Begin(sought)) - reaches_.begin();
    for (; i < std::ssize(entries_) && Begin(entries_[i]) < End(sought); ++i) {
      if (End(entries_[i]) > Begin(sought)) ids.push_back(entries_[i].id);
    }
    return ids;
  }

 private:
  using Place = std::pair<int, uint64_t>;
  static Place Begin(const Entry& entry) { return {entry.at.block, entry.at.offset}; }
  static Place End(const Entry& entry) { return {entry.at.block, entry.at.offset + entry.bytes}; }

  std::vector<Entry> entries_;
  std::vector<Place> reaches_;  // The furthest end of the entries up to each.
};

}  // namespace lionet
