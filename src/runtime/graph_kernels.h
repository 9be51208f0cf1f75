// The kernels of a graph's ops on one device.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/chain.h"
#include "runtime/device.h"
#include "runtime/memory_plan.h"

namespace lionet {

class GraphKernels {
 public:
  explicit GraphKernels(const Graph& graph) : graph_(graph), kernels_(graph.nodes.size()) {}

  // Offers the back end every chain. Of two that share an op, it keeps the one that saves more.
  void Fuse(Device& device, const MemoryPlan& plan);
  std::vector<Link> links() const;
  // Gives each other op its kernel. `plan` knows of the links.
  void PrepareRest(Device& device, const MemoryPlan& plan);

  // These go by a node's position. A chain's kernel is its second node's, and its first has none.
  std::vector<uint64_t> ScratchBytes() const;
  std::unique_ptr<Kernel> Take(size_t position) { return std::move(kernels_[position]); }

 private:
  struct Fused {
    Link link;
    uint64_t alignment = 0;  // That its kernel counts on.
  };

  Signature SignatureAt(size_t position, const MemoryPlan& plan) const;

  const Graph& graph_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<Fused> fused_;
};

}  // namespace lionet
