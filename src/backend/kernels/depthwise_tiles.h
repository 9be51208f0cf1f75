// The plan of depthwise_tiles.cl.
#pragma once

#include "backend/kernels/planner.h"

namespace lionet::kernels {

// For any of a convolution's three ops; x and y are the shapes of the forward one. False, with
// nothing planned, unless each filter has a channel of its own and the window fits in registers.
bool AddDepthwiseTiles(const op::Conv& conv, const Shape& x, const Shape& y, Planner& planner);
// The same for the first op of a chain, with the second as its epilogue.
bool AddDepthwiseChain(const Chain& chain, Planner& planner);

}  // namespace lionet::kernels
