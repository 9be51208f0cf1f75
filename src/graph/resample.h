// Resizing along one axis, as the banded matrix that an op::Resample multiplies by.
#pragma once

#include "graph/graph.h"

namespace lionet {

// x [outer, count, inner] -> [outer, size, inner].
Value ResizeMiddleAxis(Value x, int64_t size, ResizeMode mode);

// dy [outer, size, inner] -> dx [outer, count, inner], by the transpose of the matrix that the
// Constants `first` and `weights` hold.
Value ResampleBack(Value dy, Value first, Value weights, int64_t count);

}  // namespace lionet
