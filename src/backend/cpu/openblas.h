// Products through OpenBLAS, which runs on our threads and never on its own.
#pragma once

#include <optional>
#include <string>

#include "backend/cpu/product.h"
#include "backend/cpu/routine.h"

namespace lionet::cpu {

// Nothing if a size is past what OpenBLAS's integers hold.
std::optional<Routine> PlanOpenBlas(const op::MatMul& product, const ProductShape& shape,
                                    Team team);

// "Zen kernels". On a processor newer than itself, OpenBLAS falls back to very old ones.
std::string OpenBlasKernels();

}  // namespace lionet::cpu
