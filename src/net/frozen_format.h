// The job's `frozen_format`: which type each frozen parameter is held in.
#pragma once

#include <span>
#include <vector>

#include "net/parameters.h"

namespace lionet {

// Vectors stay float32. Under kFrozenFourBit a table, and the head that feeds a loss, are bfloat16:
// their errors would reach the scores with nothing to average them out.
DType FrozenType(const Job& job, const Parameter& parameter,
                 const std::vector<const LayerProto*>& users);

// Gives floats the values that they would have if held in `type`. They start one of its blocks.
void RoundTo(DType type, std::span<float> floats);

}  // namespace lionet
