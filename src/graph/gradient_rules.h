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

// In norms.cc. From a node's inputs, the gradients of the first three: x, the scale and the shift.
// A Map with `is_batch_norm` also reads x's own mean and gain. Its formula takes in how those
// change with x, and so gets by with the two sums that the scale and shift need anyway.
std::vector<Value> BatchNormGradients(const std::vector<Value>& inputs, Value dy);
std::vector<Value> LayerNormGradients(const op::LayerNorm& norm, const std::vector<Value>& inputs,
                                      const std::vector<Value>& outputs, Value dy);

// In solve.cc. The gradients of a and b, where x solves a x = b.
std::vector<Value> SolveGradients(const op::Solve& solve, Value a, Value x, Value dx);

}  // namespace lionet
