// From the gradients by a node's outputs to those by its inputs.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace lionet {

// Nothing stands for zeros.
using Gradient = std::optional<Value>;

// A function that adds the nodes for the gradient by one input of `node`, which must outlive it.
// `producers` and `gradients` are by ValueId. A Slice has no rule, as the slices of one value are
// taken together.
std::function<Gradient(int)> InputGradients(Graph& graph, const Node& node,
                                            const std::vector<int>& producers,
                                            const std::vector<Gradient>& gradients);

}  // namespace lionet
