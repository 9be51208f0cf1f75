// Products whose a has few rows, as in a recurrent step of a small batch, or in generating text.
#pragma once

#include <optional>

#include "backend/cpu/product.h"

namespace lionet::cpu {

// As PlanProduct, for dense matrices. Nothing if packing b would pay.
std::optional<Routine> PlanFewRows(const op::MatMul& product, const ProductShape& shape,
                                   const Signature& signature, Team team);

}  // namespace lionet::cpu
