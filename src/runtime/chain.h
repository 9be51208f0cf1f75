// Two ops that follow each other, which a back end may run as one kernel, so that what passes
// between them need not go through memory.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "runtime/backend.h"

namespace lionet {

// The kernel's inputs are those of `first` and then those of `second`, and so are its outputs. No
// output shares memory with an input, except with a result of `first` that is not kept.
struct Chain {
  Signature first;
  Signature second;
  // By an input of `second`: the output of `first` that it is, under any shape.
  std::map<int, int> results = {};
  // Likewise, the input of `first` that it is.
  std::map<int, int> shared = {};
  // The outputs of `first` that something else reads. The others need not be written.
  std::set<int> kept = {};

  // All of the kernel's inputs and outputs, with the op of `first`.
  Signature Whole() const;
};

// The positions of a chain's nodes.
struct Link {
  int first = 0;
  int second = 0;
};

// Each two ops that MayChain allows, with no work between them. An op may be in two.
std::vector<Link> FindLinks(const Graph& graph);

// Describes the links of one graph.
class ChainMaker {
 public:
  explicit ChainMaker(const Graph& graph);

  Chain operator()(Link link, Signature first, Signature second) const;

 private:
  const Graph& graph_;
  std::vector<ValueId> roots_;
  std::vector<int> last_reads_;  // By root.
};

}  // namespace lionet
