// A server's sum of one worker group's gradients of one bucket, in the tree of tree_sum.h.
//
// Gradients come in rounds, of one from each worker. They stay where they have arrived, which is in
// the workers' own memory within a host, until their round is whole. So the server needs room only
// for the sum, whatever the order of arrival.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "train/exchange/frames.h"
#include "train/exchange/tree_sum.h"

namespace lionet {

// Room for sums. It stops growing after the first steps.
class BufferPool {
 public:
  explicit BufferPool(Device& device) : device_(device) {}

  Buffer Take(uint64_t bytes);
  // Work that has been enqueued may still read it.
  void Give(Buffer buffer) { spare_[buffer.size].push_back(buffer); }

 private:
  Device& device_;
  std::map<uint64_t, std::vector<Buffer>> spare_;
};

class GradientSum {
 public:
  // What all sums of a server have in common.
  struct Tools {
    Device& device;
    int leaves;        // How many gradients make up a step.
    int round_leaves;  // How many of them come before any worker waits for the server.
    Adder adder{device};
    BufferPool pool{device};
  };

  explicit GradientSum(Tools& tools) : tools_(tools) {}

  // If that ends a round, it enqueues the sums, and returns the workers whose gradients they read.
  std::vector<int> Add(int worker, Range leaves, ReceivedTensor gradient);
  // Once all have been added.
  std::optional<Buffer> whole() const;
  void Clear();

 private:
  struct Arrival {
    int worker = 0;
    ReceivedTensor gradient;
  };
  struct Subtree {
    Range leaves;
    Buffer sum;
    bool pooled = false;
  };

  void Push(Range leaves, const ReceivedTensor& gradient);

  Tools& tools_;
  std::map<Range, Arrival> round_;
  int64_t arrived_leaves_ = 0;
  std::vector<Subtree> stack_;  // Of the rounds so far. No two neighbours are siblings.
};

}  // namespace lionet
