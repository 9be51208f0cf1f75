// Gives every value of a graph its address before the first run, from the ranges in which the
// values are alive.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "runtime/address.h"
#include "runtime/block_index.h"
#include "runtime/chain.h"
#include "runtime/streaming.h"

namespace lionet {

class MemoryPlan {
 public:
  // Places what is not in an arena: inputs, constants, and outputs, which are written straight to
  // their locations wherever that is sound. The nodes of each of `links` may run at once.
  explicit MemoryPlan(const Graph& graph, const Streaming& streaming = {},
                      const std::vector<Link>& links = {});

  // Places the rest, with `scratch_bytes` for each node, in arenas of at most `largest_arena`
  // bytes. Throws, naming the layer, if one tensor is larger than that. If kernels may
  // `overlap`, small tensors keep their memory a little longer, so that its next user need not
  // wait.
  void PlanArenas(const std::vector<uint64_t>& scratch_bytes, uint64_t largest_arena,
                  bool overlap = false);

  Address address(ValueId value) const;
  // Whether the node is a Slice that needs no copy, as its result lies within its input.
  bool IsFree(size_t position) const { return is_free_[position]; }
  const Address& scratch(size_t position) const { return addresses_[roots_.size() + position]; }
  // The outputs that must be copied to their locations after the last node.
  const std::vector<Output>& copies() const { return copies_; }

  // Their positions count nodes, and then one more for all the copies.
  const std::vector<Stay>& stays() const { return stays_; }
  const Address& stay_address(size_t stay) const { return addresses_[FirstStay() + stay]; }
  // Where an address of a block is at that position: in a stay, if it lies in a window.
  Address Streamed(const Address& address, size_t position) const;

  const std::vector<uint64_t>& arena_bytes() const { return arena_bytes_; }
  uint64_t constant_bytes() const { return constant_bytes_; }

 private:
  size_t FirstStay() const { return roots_.size() + graph_.nodes.size(); }
  void FreeSlices();
  void PlaceStays(const Streaming& streaming);
  void PlaceInBlock(ValueId root, Location location, bool is_vacant);
  bool CanWriteInPlace(const Output& output, const BlockIndex& inputs) const;
  // Whether a Map may write `output` over `input`, or a product over its addend.
  bool CanOverwrite(int position, ValueId input, ValueId output) const;

  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<ValueId> roots_;      // The value whose memory a view or a free slice shares.
  std::vector<uint64_t> offsets_;   // By value: its bytes from the start of its root.
  std::vector<bool> is_free_;       // By position.
  std::vector<Link> links_;         // By position: the node's link, or its own position twice.
  std::vector<int> last_reads_;     // By root.
  std::vector<Address> addresses_;  // By root, then each node's scratch, then each stay.
  std::vector<Stay> stays_;
  BlockIndex stays_by_window_;
  std::vector<Output> copies_;
  std::vector<uint64_t> arena_bytes_;
  uint64_t constant_bytes_ = 0;
};

}  // namespace lionet
