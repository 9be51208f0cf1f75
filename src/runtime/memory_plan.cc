#include "runtime/memory_plan.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/backend.h"
#include "runtime/occupancy.h"

namespace lionet {
namespace {

// Where kernels overlap, about so many small ones run beside a weight's gradient.
constexpr int kLingerOps = 10;
constexpr uint64_t kLargestLingerer = 8 << 20;

// A stretch of arena, held from node `first` to node `last` by one tenant after another.
struct Lease {
  uint64_t bytes = 0;
  int first = 0;
  int last = 0;
  std::vector<size_t> tenants;  // Indices of addresses.
  Range times = {};             // The same span, counted in leases that begin rather than in nodes.
};

}  // namespace

MemoryPlan::MemoryPlan(const Graph& graph, const Streaming& streaming,
                       const std::vector<Link>& links)
    : graph_(graph),
      producers_(graph.Producers()),
      roots_(graph.Roots()),
      offsets_(roots_.size()),
      is_free_(graph.nodes.size()),
      last_reads_(producers_),
      addresses_(graph.types.size() + graph.nodes.size()) {
  const int end = static_cast<int>(graph.nodes.size());
  for (int position = 0; position < end; ++position) links_.push_back({position, position});
  for (const Link& link : links) links_[link.first] = links_[link.second] = link;
  FreeSlices();
  std::vector<BlockIndex::Entry> inputs;
  for (int position = 0; position < end; ++position) {
    const Node& node = graph.nodes[position];
    if (node.As<node::View>() != nullptr) continue;
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) last_reads_[roots_[value]] = links_[position].second;
    }
    if (const auto* input = node.As<node::Input>()) {
      const Location& location = input->location;
      const ValueId value = node.outputs[0];
      addresses_[value] = {Address::Space::kBlock, location.block, location.offset};
      inputs.push_back({location, graph.types[value].bytes(), static_cast<size_t>(value)});
    } else if (node.As<node::Constant>() != nullptr) {
      addresses_[node.outputs[0]] = {Address::Space::kConstants, 0, constant_bytes_};
      constant_bytes_ += RoundUp(graph.types[node.outputs[0]].bytes(), kAlignment);
    }
  }
  for (const Output& output : graph.outputs) last_reads_[roots_[output.value]] = end;
  const BlockIndex index(std::move(inputs));
  for (const Output& output : graph.outputs) {
    if (CanWriteInPlace(output, index)) {
      PlaceInBlock(roots_[output.value], output.location,
                   index.Overlapping(output.location, graph.types[output.value].bytes()).empty());
    } else {
      copies_.push_back(output);
    }
  }
  if (!streaming.fetched.empty() || !streaming.sent.empty()) PlaceStays(streaming);
}

// A Map's result that is only cut into stretches, which are most of it, may as well stay whole.
void MemoryPlan::FreeSlices() {
  constexpr uint64_t kLeastAlignment = 128;
  std::vector<bool> leaves(roots_.size());
  for (const Output& output : graph_.outputs) leaves[roots_[output.value]] = true;
  const auto offset_of = [&](const Node& slice) {
    const TensorType& whole = graph_.types[slice.inputs[0]];
    return whole.bytes() / whole.shape[1] * slice.AsOp<op::Slice>()->start;
  };
  std::vector<bool> is_copied = leaves;
  std::vector<uint64_t> used(roots_.size());
  for (const Node& node : graph_.nodes) {
    if (node.As<node::View>() != nullptr) continue;
    for (const ValueId input : node.inputs) {
      const TensorType& whole = graph_.types[input];
      const bool is_stretch = node.AsOp<op::Slice>() != nullptr && whole.shape[0] == 1 &&
                              graph_.types[node.outputs[0]].dtype == whole.dtype &&
                              offset_of(node) % kLeastAlignment == 0 && !leaves[node.outputs[0]];
      if (is_stretch) used[roots_[input]] += graph_.types[node.outputs[0]].bytes();
      if (!is_stretch) is_copied[roots_[input]] = true;
    }
  }
  for (size_t position = 0; position < graph_.nodes.size(); ++position) {
    const Node& node = graph_.nodes[position];
    const bool is_view = node.As<node::View>() != nullptr;
    if (!is_view && node.AsOp<op::Slice>() == nullptr) continue;
    const ValueId input = node.inputs[0];
    const ValueId root = roots_[input];
    is_free_[position] = !is_view && !is_copied[root] &&
                         graph_.nodes[producers_[root]].AsMap() != nullptr &&
                         graph_.types[input].bytes() == graph_.types[root].bytes() &&
                         2 * used[root] > graph_.types[root].bytes();
    if (!is_view && !is_free_[position]) continue;
    roots_[node.outputs[0]] = root;
    offsets_[node.outputs[0]] = offsets_[input] + (is_view ? 0 : offset_of(node));
  }
}

Address MemoryPlan::address(ValueId value) const {
  Address address = addresses_[roots_[value]];
  address.offset += offsets_[value];
  return address;
}

// Where no input lies, the values that an output is summed from can be made there too.
void MemoryPlan::PlaceInBlock(ValueId root, Location location, bool is_vacant) {
  for (;;) {
    addresses_[root] = {Address::Space::kBlock, location.block, location.offset};
    const int position = producers_[root];
    const std::vector<ValueId>& inputs = graph_.nodes[position].inputs;
    const auto dying = std::ranges::find_if(inputs, [&](ValueId input) {
      return address(input).space == Address::Space::kArena &&
             graph_.nodes[producers_[roots_[input]]].As<Op>() != nullptr &&
             CanOverwrite(position, roots_[input], root);
    });
    if (!is_vacant || dying == inputs.end()) return;
    root = roots_[*dying];
  }
}

void MemoryPlan::PlaceStays(const Streaming& streaming) {
  std::vector<Touch> touches;
  const auto touch = [&](ValueId value, size_t position) {
    const Address at = address(value);
    if (at.space == Address::Space::kBlock) touches.push_back({{at.index, at.offset}, position});
  };
  const size_t nodes = graph_.nodes.size();
  for (size_t position = 0; position < nodes; ++position) {
    const Node& node = graph_.nodes[position];
    if (node.As<Op>() == nullptr) continue;
    for (const int at : std::set{links_[position].first, links_[position].second}) {
      for (const ValueId value : graph_.nodes[at].inputs) touch(value, position);
      for (const ValueId value : graph_.nodes[at].outputs) touch(value, position);
    }
  }
  for (const Output& copy : copies_) {
    touch(copy.value, nodes);
    touches.push_back({copy.location, nodes});
  }
  stays_ = PlanStays(streaming, touches, nodes + 1);
  addresses_.resize(FirstStay() + stays_.size());
  std::vector<BlockIndex::Entry> windows;
  windows.reserve(stays_.size());
  for (const Stay& stay : stays_) {
    windows.push_back({stay.window.at, stay.window.bytes, windows.size()});
  }
  stays_by_window_ = BlockIndex(std::move(windows));
}

Address MemoryPlan::Streamed(const Address& address, size_t position) const {
  if (address.space != Address::Space::kBlock) return address;
  for (const size_t index : stays_by_window_.Overlapping({address.index, address.offset}, 1)) {
    const Stay& stay = stays_[index];
    if (stay.fetched && (position < stay.ready || position >= stay.end)) continue;
    Address streamed = stay_address(index);
    streamed.offset += address.offset - stay.window.at.offset;
    return streamed;
  }
  return address;
}

bool MemoryPlan::CanWriteInPlace(const Output& output, const BlockIndex& inputs) const {
  const ValueId root = roots_[output.value];
  if (addresses_[root].space != Address::Space::kArena) return false;
  const Location& to = output.location;
  return std::ranges::all_of(inputs.Overlapping(to, graph_.types[root].bytes()), [&](size_t id) {
    const auto input = static_cast<ValueId>(id);
    return last_reads_[input] < links_[producers_[root]].first ||
           (addresses_[input].offset == to.offset && CanOverwrite(producers_[root], input, root));
  });
}

bool MemoryPlan::CanOverwrite(int position, ValueId input, ValueId output) const {
  const Link& link = links_[position];
  if (link.first != link.second && producers_[input] != link.first) return false;
  const Node& node = graph_.nodes[position];
  const op::Map* map = node.AsMap();
  const auto is_input = [&](size_t index) { return roots_[node.inputs[index]] == input; };
  const bool adds_to_it = node.AsOp<op::MatMul>() != nullptr && node.inputs.size() == 3 &&
                          graph_.types[node.inputs[2]].shape.size() > 1 && is_input(2) &&
                          !is_input(0) && !is_input(1);
  const bool maps_it =
      map != nullptr && map->sums == 0 &&
      std::ranges::none_of(map->slices, [&](const auto& slice) { return is_input(slice.first); });
  const auto is_part = [&](ValueId read) {
    return roots_[read] == input && graph_.types[read].bytes() < graph_.types[input].bytes();
  };
  return (adds_to_it || maps_it) && std::ranges::none_of(node.inputs, is_part) &&
         last_reads_[input] == position &&
         graph_.types[input].dtype == graph_.types[output].dtype &&
         graph_.types[input].bytes() == graph_.types[output].bytes();
}

void MemoryPlan::PlanArenas(const std::vector<uint64_t>& scratch_bytes, uint64_t largest_arena,
                            bool overlap) {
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
  for (size_t i = 0; i < stays_.size(); ++i) {
    leases.push_back({stays_[i].window.bytes,
                      static_cast<int>(stays_[i].first),
                      static_cast<int>(stays_[i].end) - 1,
                      {FirstStay() + i}});
  }
  for (Lease& lease : leases) {
    int ops = overlap && lease.bytes <= kLargestLingerer ? kLingerOps : 0;
    while (ops > 0 && lease.last + 1 < std::ssize(graph_.nodes)) {
      if (graph_.nodes[++lease.last].As<Op>() != nullptr) --ops;
    }
  }
  std::ranges::stable_sort(leases, {}, &Lease::first);

  for (int64_t i = 0; i < std::ssize(leases); ++i) {
    const auto later = std::ranges::upper_bound(leases, leases[i].last, {}, &Lease::first);
    leases[i].times = {i, later - leases.begin()};
  }

  // Largest first, each in the lowest gap of the first arena that has one.
  std::ranges::stable_sort(leases, std::greater(), &Lease::bytes);
  std::vector<Occupancy> arenas;
  for (const Lease& lease : leases) {
    if (lease.bytes > largest_arena) {
      const Node& node = graph_.nodes[std::min<size_t>(lease.first, graph_.nodes.size() - 1)];
      throw BadInput("layer '{}' needs a tensor of {}, but the device's largest allocation is {}",
                     node.scope.layer, FormatBytes(lease.bytes), FormatBytes(largest_arena));
    }
    const uint64_t padded = RoundUp(lease.bytes, kAlignment);
    size_t arena = 0;
    uint64_t offset = 0;
    for (;; ++arena) {
      if (arena == arenas.size()) {
        arenas.emplace_back(std::ssize(leases));
        arena_bytes_.push_back(0);
      }
      offset = arenas[arena].LowestGap(lease.times, padded);
      if (offset + lease.bytes <= largest_arena) break;
    }
    arenas[arena].Take(lease.times, offset, padded);
    arena_bytes_[arena] = std::max(arena_bytes_[arena], offset + lease.bytes);
    for (const size_t tenant : lease.tenants) {
      addresses_[tenant] = {Address::Space::kArena, static_cast<int>(arena), offset};
    }
  }
}

}  // namespace lionet
