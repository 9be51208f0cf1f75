// Convolutions through oneDNN, in a build that has it.
#pragma once

#include <optional>
#include <string>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `signature` is that of `conv` from shape x to shape y, or of one of its gradients. Nothing if the
// build has no oneDNN, or oneDNN has no generated code for this case.
std::optional<Routine> PlanOneDnn(const op::Conv& conv, const Shape& x, const Shape& y,
                                  const Signature& signature, Team team);

// "2.6.3", or "not in this build".
std::string OneDnnVersion();

}  // namespace lionet::cpu
