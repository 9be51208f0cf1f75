// Convolution as a plain product with X, the matrix of patches, written out.
#pragma once

#include <optional>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `signature` is that of `conv` from shape x to shape y, or of one of its gradients. Nothing unless
// X is x itself, or costs little beside the product.
std::optional<Routine> PlanUnfolded(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team);

}  // namespace lionet::cpu
