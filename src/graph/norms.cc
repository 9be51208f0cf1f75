// Batch norm and layer norm. Apart from their statistics they and their gradients are Maps and sums
// down columns, so they share their passes over memory with the activations and additions nearby.
#include "base/fail.h"
#include "graph/gradient_rules.h"

namespace lionet {
namespace {

// Inputs x, scale, shift, mean, gain -> (x - mean) * gain * scale + shift.
Expression Normalization() {
  using enum Operator;
  Expression expression;
  for (int input = 0; input < 5; ++input) expression.code.push_back({.op = kLoad, .index = input});
  int y = 0;
  for (const auto& [op, input] :
       {std::pair(kSubtract, 3), {kMultiply, 4}, {kMultiply, 1}, {kAdd, 2}}) {
    expression.code.push_back({.op = op, .operands = {y, input}});
    y = static_cast<int>(expression.code.size()) - 1;
  }
  expression.results = {y};
  return expression;
}

}  // namespace

Normalized BatchNorm(Value x, Value scale, Value shift, float epsilon) {
  const Value rows = AsRows(x);
  const Shape channels = {rows.size(1)};
  if (scale.shape() != channels || shift.shape() != channels) {
    throw BadInput("BatchNorm needs one value a channel, but its inputs are {}, {}, {}",
                   ToString(rows.shape()), ToString(scale.shape()), ToString(shift.shape()));
  }
  const std::vector<Value> moments = x.graph().AddOp(op::Moments{epsilon}, {StopGradient(rows)});
  const Value y = x.graph().AddOp(
      op::Map{.shape = rows.shape(), .expression = Normalization(), .is_batch_norm = true},
      {rows, Reshape(scale, {1, -1}), Reshape(shift, {1, -1}), moments[0], moments[2]})[0];
  return {Reshape(y, x.shape()), Reshape(moments[0], channels), Reshape(moments[1], channels)};
}

Value LayerNorm(Value x, Value scale, std::optional<Value> shift, float epsilon) {
  if (!shift) shift = Constant(x.graph(), {x.size(-1)}, std::vector<float>(x.size(-1)));
  return Reshape(x.graph().AddOp(op::LayerNorm{epsilon}, {AsRows(x), scale, *shift})[0], x.shape());
}

Value RmsNorm(Value x, Value scale, float epsilon) {
  const Value zeros = Constant(x.graph(), {x.size(-1)}, std::vector<float>(x.size(-1)));
  return Reshape(x.graph().AddOp(op::LayerNorm{epsilon, false}, {AsRows(x), scale, zeros})[0],
                 x.shape());
}

// With z = (x - mean) gain, over R rows:
//   dshift = sum of dy;  dscale = sum of dy z;  dx = (dy - (dshift + z dscale) / R) gain scale
// FactorBatchNorms in graph/passes.h finds these nodes by their order.
std::vector<Value> BatchNormGradients(const std::vector<Value>& inputs, Value dy) {
  const Value x = inputs[0];
  const Value gain = inputs[4];
  // Computed in each of the two passes, rather than kept between them.
  const auto z = [&] { return (x - inputs[3]) * gain; };
  // Arithmetic on whole rows would be kernels of its own. This way it is part of the pass.
  const auto spread = [&](Value row) { return Broadcast(row, x.shape()); };
  const Value dscale = Sum(dy * z(), 0);
  const Value dshift = Sum(dy, 0);
  const float each = 1 / static_cast<float>(x.size(0));
  const Value slope = spread(dscale) * each;
  const Value shared = z() * slope;
  const Value centred = dy - (shared + spread(dshift) * each);
  return {centred * (spread(gain) * inputs[1]), dscale, dshift};
}

// With z = (x - mean) gain:
//   dshift = sum of dy;  dscale = sum of dy z;  dx = (dy scale - (z slope + level)) gain
// An RMS norm has no mean, and so no level.
std::vector<Value> LayerNormGradients(const op::LayerNorm& norm, const std::vector<Value>& inputs,
                                      const std::vector<Value>& outputs, Value dy) {
  const Value x = inputs[0];
  const std::vector<Value> means =
      x.graph().AddOp(op::LayerNormGrad{}, {dy, x, inputs[1], outputs[1], outputs[2]});
  const Value mean = Reshape(outputs[1], {-1, 1});
  const Value gain = Reshape(outputs[2], {-1, 1});
  const auto z = [&] { return (norm.centers ? x - mean : x) * gain; };
  const Value dshift = Reshape(Sum(dy, 0), {-1});
  const Value dscale = Reshape(Sum(dy * z(), 0), {-1});
  const Value shared = norm.centers ? z() * means[1] + means[0] : z() * means[1];
  return {(dy * inputs[1] - shared) * gain, dscale, dshift};
}

}  // namespace lionet
