// The gradients of batch norm and layer norm. Apart from their statistics they are element-wise ops
// and sums down columns, so they share their passes over memory with the activations and residual
// additions around them.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lionet {

// Each takes the inputs of its node, of which the first three are x, the scale and the shift, and
// returns the gradients of those three.

// For a Map with `is_batch_norm`, whose last inputs are x's own mean and gain. The formula takes in
// how those change with x, and so gets by with the two sums that the scale and shift need anyway.
std::vector<Value> BatchNormGradients(const std::vector<Value>& inputs, Value dy);

std::vector<Value> LayerNormGradients(const std::vector<Value>& inputs,
                                      const std::vector<Value>& outputs, Value dy);

}  // namespace lionet
