// The element-wise functions of lionet/value.h that are made of several operators. Each is one Map
// from the start, so its gradient computes the inner values again and none of them is stored.
#include <numbers>

#include "graph/graph.h"
#include "graph/passes.h"

namespace lionet {
namespace {

using Values = std::vector<Value>;

// The operands have one shape. The formula is traced in a graph of its own.
template <typename Formula>
Value AsOneMap(const Values& operands, const Formula& formula) {
  Graph traced;
  Values stand_ins;
  for (const Value& operand : operands) stand_ins.push_back(traced.AddInput(operand.type(), {}));
  traced.AddOutput(formula(stand_ins), {});
  const Node map = FuseMaps(traced).nodes.back();
  Values inputs;
  for (const ValueId stand_in : map.inputs) inputs.push_back(operands.at(stand_in));
  return operands[0].graph().AddOp(*map.As<Op>(), inputs)[0];
}

}  // namespace

Value LeakyRelu(Value a, float slope) {
  return AsOneMap({a},
                  [=](const Values& x) { return Select(Greater(x[0], 0), x[0], slope * x[0]); });
}

Value Gelu(Value a) {
  return AsOneMap({a}, [](const Values& x) {
    return x[0] * (0.5F * Erf(x[0] * (std::numbers::sqrt2_v<float> / 2)) + 0.5F);
  });
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel.
Value GeluTanh(Value a) {
  return AsOneMap({a}, [](const Values& x) {
    constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    return x[0] * Sigmoid(x[0] * (kLinear + kLinear * 0.044715F * (x[0] * x[0])));
  });
}

Value Silu(Value a) {
  return AsOneMap({a}, [](const Values& x) { return x[0] * Sigmoid(x[0]); });
}

// max(x, 0) - x t + log(1 + exp(-|x|)). One comparison makes both the maximum and |x|, so that the
// gradient is right at x = 0 too.
Value SigmoidCrossEntropy(Value scores, Value targets) {
  const Shape shape = (scores + targets).shape();
  return AsOneMap({Broadcast(scores, shape), Broadcast(targets, shape)}, [](const Values& x) {
    const Value positive = Greater(x[0], 0);
    return x[0] * (positive - x[1]) + Log1p(Exp(Select(positive, -x[0], x[0])));
  });
}

}  // namespace lionet
