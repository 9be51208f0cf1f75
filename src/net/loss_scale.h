// Dynamic loss scaling, for float16, in which a gradient below 2^-24 would be 0. The objective is
// multiplied by a power of two, the *scale*, and the update divides the gradients by it again. A
// step whose gradient overflows is skipped, and halves the scale. A run of good steps doubles it.
//
// Its state is a parameter of two numbers: the scale, and the good steps since that last changed.
// So it reaches workers, and is saved and rolled back, as any weight is. The first number of its
// gradient is the objective itself, from which its owner learns whether the loss was finite.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "graph/differentiate.h"

namespace lionet {

// Whoever reads a checkpoint for its weights passes over names that start so.
inline constexpr const char* kLossScaleName = "state/loss_scale";
inline constexpr std::array<float, 2> kFirstLossScale = {0x1p16F, 0};
// A gradient that is not finite even at this scale has diverged.
inline constexpr float kLeastLossScale = 1;

// The objective times the scale. `read_state` gives the state [2] in the graph's current scope.
std::vector<Term> ScaledObjective(Graph& graph, const std::vector<Term>& objective,
                                  const std::function<Value()>& read_state);

// The state [2] after a step. `applied` [1] is 1 if the step's gradient was finite, and else 0.
Value NextLossScale(Value state, Value applied);

}  // namespace lionet
