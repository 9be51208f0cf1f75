// Adds the launches of gemm.cl to a plan.
#pragma once

#include <optional>

#include "backend/kernels/planner.h"
#include "backend/kernels/tiling.h"

namespace lionet::kernels {

// A product and where its elements lie: `layout` ends with gemm.cl, and its entry is "gemm".
struct Gemm {
  std::string_view name;  // For profiles.
  Source layout;
  Product product;
};

// Of dense matrices.
Gemm DenseGemm(const op::MatMul& op, int64_t batch, int64_t m, int64_t n, int64_t k,
               const Planner& planner);

// Multiplies inputs 0 and 1 into output 0, adding input 2, if there is one, as a bias; or else into
// the scratch from `to_scratch` on.
void AddGemm(Gemm gemm, Planner& planner, std::optional<int64_t> to_scratch = {});

}  // namespace lionet::kernels
