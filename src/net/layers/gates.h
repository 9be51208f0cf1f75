// What recurrent cells share: the parameters of their gates, and their first state.
#pragma once

#include <string_view>
#include <vector>

#include "lionet/layer.h"

namespace lionet {

struct Gates {
  // For each gate, x W^T + b [T * N, hidden]: one product for all time steps.
  std::vector<Value> from_input;
  // Every gate's U, one below the other, [gates * hidden, hidden].
  Value recurrent;

  // For each gate, h U^T [N, hidden].
  std::vector<Value> FromState(Value h) const;
};

struct GateSettings {
  std::string_view letters;  // One a gate, for the roles: "z" has "Wz", "Uz" and "bz".
  int64_t hidden = 0;
  bool bias = true;    // Unless the job lists just the matrices, or all parameters.
  char starts_open{};  // The gate whose bias is 1 where the job has no `init`.
};

// Reads source 0, flattened, and the parameters: each gate's W [hidden, in], then each gate's
// U [hidden, hidden], then each gate's b [hidden].
Gates ReadGates(LayerContext& layer, const GateSettings& settings);

// h [N, hidden] before the first time step: source 1, if there is one, else zeros.
Value FirstState(LayerContext& layer, int64_t hidden);

// The layer's output: `cell` at each token of a sequence, or else at each time step.
Tensor Recur(LayerContext& layer, const Gates& gates, const Values& state, const Cell& cell);

}  // namespace lionet
