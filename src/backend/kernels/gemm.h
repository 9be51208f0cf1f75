// Adds the launches of gemm.cl to a plan.
#pragma once

#include "backend/kernels/planner.h"
#include "backend/kernels/tiling.h"

namespace lionet::kernels {

// Multiplies inputs 0 and 1 into output 0, adding input 2, if there is one, as a bias. `layout`
// ends with gemm.cl, and its entry is "gemm". `name` is for profiles.
void AddProduct(Source layout, const Product& product, std::string_view name, Planner& planner);

// The same, for dense matrices.
void AddMatMul(const op::MatMul& op, int64_t batch, int64_t m, int64_t n, int64_t k,
               Planner& planner);

}  // namespace lionet::kernels
