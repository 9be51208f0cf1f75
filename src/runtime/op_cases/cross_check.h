// Compares a device with the CPU on one op case. `lionet selftest` is this, for every case.
#pragma once

#include "runtime/op_cases/cases.h"

namespace lionet {

// The case's signature with all floats in `narrow` that may be, apart from what a Map broadcasts.
Signature NarrowSignature(const OpCase& op_case, DType narrow = DType::kBfloat16);

// Throws, saying where, if the results disagree. In 16 bits the device runs the narrow signature,
// and the CPU works in float32 on the same, rounded, inputs.
void CrossCheck(const OpCase& op_case, Backend& device, Backend& cpu, Precision precision);

}  // namespace lionet
