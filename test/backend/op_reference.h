// Every op in plain float64 loops.
#pragma once

#include <vector>

#include "backend/op_reference_estimate.h"
#include "runtime/op_cases/cases.h"

namespace lionet {

// The elements of each output, with the error that is allowed under `precision`.
std::vector<std::vector<Estimate>> Reference(const Op& op, const std::vector<HostTensor>& inputs,
                                             Precision precision = Precision::kFp32);

}  // namespace lionet
