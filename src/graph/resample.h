// Resizing along one axis, as the banded matrix that an op::Resample multiplies by.
#pragma once

#include <map>

#include "graph/graph.h"

namespace lionet {

// One output: the weight of each input that it reads.
using ResampleRow = std::map<int64_t, float>;

// x [outer, count, inner] -> [outer, rows, inner].
Value Resample(const std::vector<ResampleRow>& rows, Value x);

// x [outer, count, inner] -> [outer, size, inner].
Value ResizeMiddleAxis(Value x, int64_t size, ResizeMode mode);

// dy [outer, size, inner] -> dx [outer, count, inner], by the transpose of the matrix whose rows
// begin at `starts` [size] and hold `band` [size, taps].
Value ResampleBack(Value dy, const std::vector<float>& starts, const std::vector<float>& band,
                   int64_t count);

}  // namespace lionet
