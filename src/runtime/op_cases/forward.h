// What forward ops give, worked out on the host: the cases of their gradients take it as input.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "runtime/op_cases/cases.h"

namespace lionet {

// (tap, element of x) for the real cells under element `output` of y.
std::vector<std::pair<int64_t, int64_t>> RealCells(const Window& window, const Shape& x,
                                                   const Shape& y, int64_t output);

// The mean of (x - around)^power down a column of x [R, C].
double Moment(const CaseInput& x, int64_t column, double around, int power);

// y and log_sum of a case of Attention. They are computed when they are first read.
std::array<CaseInput, 2> AttentionResults(const OpCase& forward);

}  // namespace lionet
