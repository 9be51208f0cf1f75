#include "runtime/memory_plan.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/backend.h"

namespace lionet {
namespace {

// A stretch of arena, held from node `first` to node `last` by one tenant after another.
struct Lease {
  uint64_t bytes = 0;
  int first = 0;
  int last = 0;
  std::vector<size_t> tenants;  // Indices of addresses.
  uint64_t offset = 0;
};

// The lowest offset at which `lease` meets none of `placed`, which is sorted by offset.
uint64_t LowestGap(const std::vector<Lease>& placed, const Lease& lease) {
  uint64_t offset = 0;
  for (const Lease& other : placed) {
    if (other.last < lease.first || other.first > lease.last) continue;
    if (offset + lease.bytes <= other.offset) break;
    offset = std::max(offset, RoundUp(other.offset + other.bytes, kAlignment));
  }
  return offset;
}

}  // namespace

MemoryPlan::MemoryPlan(const Graph& graph)
    : graph_(graph),
      producers_(graph.Producers()),
      roots_(graph.Roots()),
      last_reads_(producers_),
      addresses_(graph.types.size() + graph.nodes.size()) {
  const int end = static_cast<int>(graph.nodes.size());
  for (int position = 0; position < end; ++position) {
    const Node& node = graph.nodes[position];
    if (node.As<node::View>() != nullptr) continue;
    for (const ValueId input : node.inputs) last_reads_[roots_[input]] = position;
    if (const auto* input = node.As<node::Input>()) {
      const Location& location = input->location;
      addresses_[node.outputs[0]] = {Address::Space::kBlock, location.block, location.offset};
    } else if (node.As<node::Constant>() != nullptr) {
      addresses_[node.outputs[0]] = {Address::Space::kConstants, 0, constant_bytes_};
      constant_bytes_ += RoundUp(graph.types[node.outputs[0]].bytes(), kAlignment);
    }
  }
  for (const Output& output : graph.outputs) last_reads_[roots_[output.value]] = end;
  for (const Output& output : graph.outputs) {
    if (CanWriteInPlace(output)) {
      const Location& location = output.location;
      addresses_[roots_[output.value]] = {Address::Space::kBlock, location.block, location.offset};
    } else {
      copies_.push_back(output);
    }
  }
}

bool MemoryPlan::CanWriteInPlace(const Output& output) const {
  const ValueId root = roots_[output.value];
  if (addresses_[root].space != Address::Space::kArena) return false;
  const Location& to = output.location;
  return std::ranges::all_of(graph_.nodes, [&](const Node& node) {
    const auto* input = node.As<node::Input>();
    if (input == nullptr) return true;
    const Location& from = input->location;
    const ValueId value = node.outputs[0];
    const bool apart = from.block != to.block ||
                       from.offset + graph_.types[value].bytes() <= to.offset ||
                       to.offset + graph_.types[root].bytes() <= from.offset;
    return apart || last_reads_[value] < producers_[root] ||
           (from.offset == to.offset && CanOverwrite(producers_[root], value, root));
  });
}

bool MemoryPlan::CanOverwrite(int position, ValueId input, ValueId output) const {
  const Node& node = graph_.nodes[position];
  const op::Map* map = node.AsMap();
  const auto is_input = [&](const auto& slice) {
    return roots_[node.inputs[slice.first]] == input;
  };
  return map != nullptr && map->sums == 0 && std::ranges::none_of(map->slices, is_input) &&
         last_reads_[input] == position &&
         graph_.types[input].dtype == graph_.types[output].dtype &&
         graph_.types[input].bytes() == graph_.types[output].bytes();
}

void MemoryPlan::PlanArenas(const std::vector<uint64_t>& scratch_bytes, uint64_t largest_arena) {
  CHECK_EQ(scratch_bytes.size(), graph_.nodes.size());
  std::vector<Lease> leases;
  std::map<ValueId, size_t> holders;  // Which lease each root holds, until another takes it over.
  for (int position = 0; position < std::ssize(graph_.nodes); ++position) {
    const Node& node = graph_.nodes[position];
    if (scratch_bytes[position] > 0) {
      leases.push_back({scratch_bytes[position], position, position, {roots_.size() + position}});
    }
    for (const ValueId output : node.outputs) {
      if (roots_[output] != output || addresses_[output].space != Address::Space::kArena) continue;
      // A Map takes over an input that dies with it: less memory, and the lines are in cache.
      const auto dying = std::ranges::find_if(node.inputs, [&](ValueId input) {
        return holders.contains(roots_[input]) && CanOverwrite(position, roots_[input], output);
      });
      if (dying == node.inputs.end()) {
        holders[output] = leases.size();
        leases.push_back({graph_.types[output].bytes(), position, position, {}});
      } else {
        holders[output] = holders.extract(roots_[*dying]).mapped();
      }
      Lease& lease = leases[holders[output]];
      lease.last = last_reads_[output];
      lease.tenants.push_back(output);
    }
  }

  // Largest first, each in the lowest gap of the first arena that has one.
  std::ranges::stable_sort(leases, std::greater(), &Lease::bytes);
  std::vector<std::vector<Lease>> arenas;
  for (Lease& lease : leases) {
    if (lease.bytes > largest_arena) {
      throw BadInput("layer '{}' needs a tensor of {}, but the device's largest allocation is {}",
                     graph_.nodes[lease.first].scope.layer, FormatBytes(lease.bytes),
                     FormatBytes(largest_arena));
    }
    size_t arena = 0;
    for (;; ++arena) {
      if (arena == arenas.size()) {
        arenas.emplace_back();
        arena_bytes_.push_back(0);
      }
      lease.offset = LowestGap(arenas[arena], lease);
      if (lease.offset + lease.bytes <= largest_arena) break;
    }
    arena_bytes_[arena] = std::max(arena_bytes_[arena], lease.offset + lease.bytes);
    for (const size_t tenant : lease.tenants) {
      addresses_[tenant] = {Address::Space::kArena, static_cast<int>(arena), lease.offset};
    }
    std::vector<Lease>& placed = arenas[arena];
    placed.insert(std::ranges::upper_bound(placed, lease.offset, {}, &Lease::offset), lease);
  }
}

}  // namespace lionet
