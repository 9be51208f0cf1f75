// Convolutions in which each channel has one filter of its own.
#pragma once

#include <optional>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `signature` is that of `conv` from shape x to shape y, or of one of its gradients. Nothing unless
// it is depthwise, over one or two axes.
std::optional<Routine> PlanDepthwise(const op::Conv& conv, const Shape& x, const Shape& y,
                                     const Signature& signature, Team team);

}  // namespace lionet::cpu
