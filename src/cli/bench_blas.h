// `lionet bench --blas`: a device's rates of copy, axpy, dot, gemv and gemm.
#pragma once

#include "runtime/backend.h"

namespace lionet {

// Prints a table to standard output. Throws if any result is wrong.
void BenchBlas(Backend& backend);

}  // namespace lionet
