// Products through OpenBLAS, which runs on our threads and never on its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `batch` products of [m, k] and [k, n].
struct ProductShape {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

// Nothing if a size is past what OpenBLAS's integers hold.
std::optional<Routine> PlanOpenBlas(const op::MatMul& product, const ProductShape& shape,
                                    Team team);

// "Zen kernels". On a processor newer than itself, OpenBLAS falls back to very old ones.
std::string OpenBlasKernels();

}  // namespace lionet::cpu
