// ONNX's ops that draw random numbers.
#include <numbers>

#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// Numbers in [0, 1) that lie as `like` does, if that has a number of its own for each element.
Array Uniform(const Call& c, const Array& like) {
  LayerContext* layer = c.context.layer;
  if (layer == nullptr) throw BadInput("it draws random numbers");
  const int64_t count = Product({c.context.groups, like.elements()});
  const bool is_full = like.memory && like.memory->type().elements() == count;
  // Each sample has draws of its own, wherever the batch is cut.
  Shape shape = {count % layer->rows() == 0 ? layer->rows() : 1, 0};
  shape[1] = count / shape[0];
  const Value drawn = layer->Uniform({Fill(c.context.graph, shape, 0)});
  Array y(Type::kFloat, like.shape(), drawn, c.context.groups);
  if (is_full) y.axes = like.axes;
  return y;
}

// By Box and Muller's transform.
Array Normal(const Call& c, const Array& like) {
  const Array radius = Sqrt(-2 * Log(1 - Uniform(c, like)));
  const Array z = radius * Apply(Operator::kCos, {Uniform(c, like) * (2 * std::numbers::pi)});
  return z * c.Float("scale", 1) + c.Float("mean", 0);
}

Array InRange(const Call& c, const Array& like) {
  return Uniform(c, like) * (c.Float("high", 1) - c.Float("low", 0)) + c.Float("low", 0);
}

Arrays Dropout(const Call& c) {
  const double ratio = DropoutRatio(c);
  if (ratio == 0) return {c[0], Broadcast(Cast(1, Type::kBool), c[0].shape())};
  const Array dropped = Greater(ratio, Uniform(c, c[0]));
  return {c[0] * Select(dropped, 0, 1 / (1 - ratio)), Not(dropped)};
}

Array Bernoulli(const Call& c) {
  return Cast(Greater(c[0], Uniform(c, c[0])), TypeOf(c.Int("dtype", static_cast<int>(c[0].type))));
}

const Registration<Rule> kRandomOps[] = {
    {{"Bernoulli"}, {Bernoulli}},
    {{"Dropout"}, {Dropout, "-cc"}},
    {{"RandomNormal"}, {[](const Call& c) { return Normal(c, Broadcast(0, c.Ints("shape"))); }}},
    {{"RandomNormalLike"}, {[](const Call& c) { return Normal(c, c[0]); }, "h"}},
    {{"RandomUniform"}, {[](const Call& c) { return InRange(c, Broadcast(0, c.Ints("shape"))); }}},
    {{"RandomUniformLike"}, {[](const Call& c) { return InRange(c, c[0]); }, "h"}},
};

}  // namespace

// Before opset 12 a node has no mode, and is there because it drops in training.
double DropoutRatio(const Call& call) {
  const bool drops = call.context.opset < 12 || (call.Has(2) && call.Number(2) != 0);
  if (!drops || !call.context.training) return 0;
  const double ratio = call.Has(1) ? call.Number(1) : call.Float("ratio", 0.5);
  if (ratio >= 0 && ratio < 1) return ratio;
  throw BadInput("its ratio of {} is not in [0, 1)", ratio);
}

}  // namespace lionet::onnx
