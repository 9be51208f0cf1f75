// Resizing along one axis, as the banded matrix that an op::Resample multiplies by.
#pragma once

#include "graph/graph.h"

namespace lionet {

// x [outer, count, inner] -> [outer, size, inner].
Value ResizeMiddleAxis(Value x, int64_t size, ResizeMode mode);

// dy [outer, size, inner] -> dx [outer, count, inner], by the transpose of the matrix whose rows
// begin at `starts` [size] and hold `band` [size, taps].
Value ResampleBack(Value dy, const std::vector<float>& starts, const std::vector<float>& band,
                   int64_t count);

}  // namespace lionet
