// Runs a routine that knows only float32 on tensors of any type.
#pragma once

#include <functional>
#include <optional>

#include "backend/cpu/routine.h"

namespace lionet::cpu {

// `plan` gets the signature with float32 for bfloat16. Each narrow tensor then has a wide copy in
// the scratch, which costs a pass over it. Nothing if `plan` gives nothing.
std::optional<Routine> PlanWidened(
    const Signature& signature, Team team,
    const std::function<std::optional<Routine>(const Signature&)>& plan);

}  // namespace lionet::cpu
