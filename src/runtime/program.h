// A graph compiled for one device: a list of kernels whose memory is all planned.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/address.h"
#include "runtime/block_index.h"
#include "runtime/device.h"
#include "runtime/streaming.h"

namespace lionet {

class GraphKernels;
class MemoryPlan;

// A buffer for each block number that a graph's locations use, aligned to kAlignment.
using Blocks = std::vector<Buffer>;

struct KernelTime {
  std::string layer;
  std::string op;
  std::string implementation;
  Shape shape = {};  // Of its largest tensor.
  int64_t flops = 0;
  uint64_t bytes = 0;  // Of its inputs and outputs.
  double seconds = 0;
};

// The memory of the values within a run. It holds nothing between runs, so programs that never run
// at the same time can share one, which is then as large as the largest of them needs.
class Arena {
 public:
  // It is in several parts where one would pass the device's largest allocation.
  void Reserve(const std::vector<uint64_t>& part_bytes);
  // Once all its programs are compiled, and before any of them runs or is captured. It is `shared`
  // if other processes are to read it.
  void Allocate(Device& device, bool shared = false);
  const Buffer& part(int index) const { return parts_.at(index); }

 private:
  std::vector<uint64_t> part_bytes_;
  std::vector<Buffer> parts_;
};

struct CompileOptions {
  // Whose nodes to keep, of a graph that several workers run together.
  std::optional<int> worker = std::nullopt;
  // One to share with other programs. Without it, the program allocates its own.
  std::shared_ptr<Arena> arena = nullptr;
  // Whether element-wise ops are merged, which keeps their bits, and the back end may fuse chains.
  bool fuse = true;
  // The parts of its blocks that are to lie in the arena instead.
  Streaming streaming{};
  // A Program sets it. The CPU's products read rows of any length, and operands of any two types.
  bool for_cpu = false;
};

// Applies every pass, and so gives the graph as a Program runs it. In 16 bits it is narrowed, but
// its inputs, its outputs and its transfers stay float32.
Graph Lower(Graph graph, Precision precision, const CompileOptions& options = {});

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

  Program(Device& device, Graph graph, const CompileOptions& options = {});

  size_t size() const { return steps_.size(); }
  void Enqueue(const Blocks& blocks) { Enqueue(blocks, {0, size()}); }
  void Enqueue(const Blocks& blocks, Span span);

  std::vector<Transfer> Transfers(const Blocks& blocks) const;
  // The stays of its windows, at positions of its instructions, each with its memory.
  std::vector<std::pair<Stay, Buffer>> Stays() const;
  // From the first to the last instruction that touches any of these bytes.
  Span Uses(Location at, uint64_t bytes) const;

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
    size_t node = 0;  // Its position in the graph. The copies share the one after the last.
    KernelTime label;
  };

  void AddSteps(const Graph& graph, const MemoryPlan& plan, GraphKernels kernels);
  void IndexUses();
  void MoveIntoStays(const MemoryPlan& plan);
  Buffer Resolve(const Region& region, const Blocks& blocks) const;

  Device& device_;
  std::vector<Step> steps_;
  BlockIndex uses_;  // The positions of the steps, by what they touch.
  std::vector<std::pair<Stay, Address>> stays_;
  std::shared_ptr<Arena> arena_;
  Buffer constants_;
  Arguments arguments_;  // Reused, so that enqueueing allocates nothing.
};

using Action = std::function<void()>;

// What is done between a program's instructions. A hook comes just before the instruction at its
// position, or after the last at Program::size(), and after the hooks that were put there earlier.
struct Hooks {
  struct Hook {
    Action action;
    bool pauses = false;
  };

  // `work` only enqueues kernels and copies, and is captured with the instructions around it.
  void Enqueue(size_t position, Action work) { all.emplace(position, Hook{std::move(work)}); }
  // The host does `action` at each run, so the capture is cut there.
  void Pause(size_t position, Action action) {
    all.emplace(position, Hook{std::move(action), true});
  }

  std::multimap<size_t, Hook> all{};
  // Called in a pause at each of the program's transfers.
  std::function<void(const Program::Transfer&)> transfer{};
  // Called in pauses for each stay that is fetched: once it has its memory, and before that is
  // read.
  std::function<void(const Stay&, Buffer memory)> start_fetch{};
  std::function<void(const Stay&)> finish_fetch{};
};

// Returns what runs the program and its hooks. With no pause, on CUDA that is one graph launch.
Action Capture(Device& device, Program& program, const Blocks& blocks, Hooks hooks);

}  // namespace lionet
