// Convolution as a plain product, whose packing gathers the patches.
#pragma once

#include <optional>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `signature` is that of `conv` from shape x to shape y, or of one of its gradients. Nothing if
// there are groups, or if gathering would cost too much beside the product.
std::optional<Routine> PlanGathered(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team);

}  // namespace lionet::cpu
