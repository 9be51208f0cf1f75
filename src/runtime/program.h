// A graph compiled for one device: a list of kernels whose memory is all planned.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"
#include "runtime/memory_plan.h"

namespace lionet {

// A buffer for each block number that a graph's locations use, aligned to kAlignment.
using Blocks = std::vector<Buffer>;

struct KernelTime {
  std::string layer;
  std::string op;
  std::string implementation;
  int64_t flops = 0;
  double seconds = 0;
};

// The graph as a Program runs it, after the last passes. Under bf16 it is narrowed, but its inputs,
// its outputs and its transfers stay float32.
Graph Lower(const Graph& graph, Precision precision);

class Program {
 public:
  // A value that leaves for, or comes from, another worker just before instruction `position`.
  struct Transfer {
    size_t position = 0;
    bool outgoing = false;
    int peer = 0;
    ValueId value = 0;
    Buffer buffer;
  };

  // Instructions [begin, end).
  struct Span {
    size_t begin = 0;
    size_t end = 0;
  };

  Program(Device& device, const Graph& graph);

  size_t size() const { return steps_.size(); }
  void Enqueue(const Blocks& blocks) { Enqueue(blocks, {0, size()}); }
  void Enqueue(const Blocks& blocks, Span span);

  std::vector<Transfer> Transfers(const Blocks& blocks) const;
  // From the first to the last instruction that touches any of these bytes of these blocks.
  Span Uses(const std::vector<int>& blocks, uint64_t offset, uint64_t bytes) const;

  // Times each kernel on its own. It leaves junk in the outputs.
  std::vector<KernelTime> Profile(const Blocks& blocks);

 private:
  struct Region {
    Address address;
    uint64_t bytes = 0;
  };
  struct Step {
    enum class Kind { kKernel, kCopy, kSend, kReceive };
    Kind kind = Kind::kKernel;
    std::unique_ptr<Kernel> kernel;
    std::vector<Region> inputs;
    std::vector<Region> outputs;
    Region scratch;
    int peer = 0;
    ValueId value = 0;
    KernelTime label;
  };

  void Compile(const Graph& graph);
  void AddSteps(const Graph& graph, const MemoryPlan& plan,
                std::vector<std::unique_ptr<Kernel>> kernels);
  void IndexUses();
  Buffer Resolve(const Region& region, const Blocks& blocks) const;

  Device& device_;
  std::vector<Step> steps_;
  BlockIndex uses_;  // The positions of the steps, by what they touch.
  std::vector<Buffer> arenas_;
  Buffer constants_;
  Arguments arguments_;  // Reused, so that enqueueing allocates nothing.
};

// What the host does between kernels, by the position of the instruction that it comes before.
using Pauses = std::multimap<size_t, std::function<void()>>;

// A function that runs the program as captured segments, cut at the pauses. `epilogue` enqueues
// further work, which joins the last segment, before any pause at size().
std::function<void()> Capture(Device& device, Program& program, const Blocks& blocks,
                              const Pauses& pauses, const std::function<void()>& epilogue = {});

// The device memory that a Program of this graph takes, apart from its kernels' scratch.
uint64_t PlannedBytes(const Graph& graph, uint64_t largest_allocation,
                      Precision precision = Precision::kFp32);

}  // namespace lionet
