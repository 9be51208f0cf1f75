// Finds the parameters that lie in a range of a flat block, without looking at all the others.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "net/parameters.h"

namespace lionet {

class ShardIndex {
 public:
  struct Entry {
    const Parameter* parameter;
    const Shard* shard;
    Range floats;  // Those of the range that the shard fills.
  };

  ShardIndex() = default;
  ShardIndex(const ParameterTable& table) {  // NOLINT(google-explicit-constructor): it is a view.
    for (const Parameter& parameter : table.parameters()) Add(parameter);
  }

  // Parameters are added in the table's order, which is also their order within each block.
  void Add(const Parameter& parameter) {
    for (const Shard& shard : parameter.shards) {
      groups_[shard.group].push_back(
          {&parameter, &shard, {shard.offset, shard.offset + ElementCount(shard.shape)}});
    }
  }

  std::vector<Entry> Within(ParameterGroup group, Range floats) const {
    std::vector<Entry> within;
    if (!groups_.contains(group) || floats.size() <= 0) return within;
    const std::vector<Entry>& all = groups_.at(group);
    const auto is_before = [&](const Entry& entry) { return entry.floats.end <= floats.first; };
    for (auto entry = std::ranges::partition_point(all, is_before);
         entry != all.end() && entry->floats.first < floats.end; ++entry) {
      within.push_back({entry->parameter, entry->shard, entry->shard->Overlap(group, floats)});
    }
    return within;
  }

 private:
  std::map<ParameterGroup, std::vector<Entry>> groups_;
};

}  // namespace lionet
