// Winograd's convolution, for 3 x 3 and 5 x 5 filters at stride 1: 36 multiplications give 4 x 4 or
// 2 x 2 outputs, where the direct sums take 144 or 100.
#pragma once

#include <optional>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `signature` is that of `conv` from shape x to shape y, or of one of its gradients. Nothing if the
// method does not apply, or if its transforms would cost about what it saves.
std::optional<Routine> PlanWinograd(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team);

}  // namespace lionet::cpu
