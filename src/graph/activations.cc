// The element-wise functions of lionet/value.h that are made of several operators.
#include <numbers>

#include "graph/graph.h"

namespace lionet {

Value LeakyRelu(Value a, float slope) { return Select(Greater(a, 0), a, a * slope); }

Value Gelu(Value a) { return a * (0.5F * Erf(a * (std::numbers::sqrt2_v<float> / 2)) + 0.5F); }

// (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel.
Value GeluTanh(Value a) {
  constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return a * Sigmoid(a * (kLinear + kLinear * 0.044715F * (a * a)));
}

Value Silu(Value a) { return a * Sigmoid(a); }

// max(x, 0) - x t + log(1 + exp(-|x|)). One comparison makes both the maximum and |x|, so that the
// gradient is right at x = 0 too.
Value SigmoidCrossEntropy(Value scores, Value targets) {
  const Value positive = Greater(scores, 0);
  return scores * (positive - targets) + Log1p(Exp(Select(positive, -scores, scores)));
}

}  // namespace lionet
