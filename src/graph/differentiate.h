// Reverse-mode differentiation.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace lionet {

// One term of an objective: `weight` times the sum of the value's elements.
struct Term {
  ValueId value = 0;
  float weight = 1;
};

// Appends the nodes that give the objective's gradient by each variable, or nothing for a variable
// that the objective does not depend on. The graph's Maps must not yet be fused.
std::vector<std::optional<Value>> Differentiate(Graph& graph, const std::vector<Term>& objective,
                                                const std::vector<ValueId>& variables);

}  // namespace lionet
