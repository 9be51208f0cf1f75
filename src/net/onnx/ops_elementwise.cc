// ONNX's element-wise ops: arithmetic, logic and activations.
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

using enum Operator;

// The operator on one input, or from left to right on several.
template <Operator kOp>
Array Plain(const Call& c) {
  if (Arity(kOp) == 1) return Apply(kOp, {c[0]});
  Array y = c[0];
  for (size_t i = 1; i < c.inputs.size(); ++i) y = Apply(kOp, {y, c[i]});
  return y;
}

// With the bias in the product, as an inner product's layer has it.
std::optional<Array> BiasedProduct(const Call& c) {
  for (const int side : {0, 1}) {
    const Array& bias = c[1 - side];
    const Traced& product = *c.inputs[side];
    if (c[side].rank() > 0 && product.IsFrom("MatMul") && product[1].array.rank() == 2 &&
        bias.shape() == Shape{c[side].size(-1)}) {
      return MatMul(c.context.graph, product[0].array, product[1].array, bias);
    }
  }
  return std::nullopt;
}

template <Operator kOp>
Array Arithmetic(const Call& c) {
  if (kOp == kDivide && !IsFloat(c[0].type)) return Truncate(c[0] / c[1]);
  Array y = Apply(kOp, {c[0], c[1]});
  if (y.is_constant()) return y;
  return RecognizeNorm(c).value_or(kOp == kAdd ? BiasedProduct(c).value_or(y) : y);
}

Array WholePower(const Array& x, int exponent) {
  if (exponent < 0) return 1 / WholePower(x, -exponent);
  if (exponent <= 1) return exponent == 1 ? x : Broadcast({x.type, {}, Numbers{1}}, x.shape());
  const Array half = WholePower(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Array Pow(const Call& c) {
  const Array& x = c[0];
  const Array& power = c[1];
  if (x.is_constant() && power.is_constant()) {
    return Fold(x.type, {x, power}, [](const Numbers& n) { return std::pow(n[0], n[1]); });
  }
  const Shape shape = BroadcastShape(x.shape(), power.shape());
  const double single = power.Single().value_or(NAN);
  if (std::abs(single) == 0.5) return Broadcast(single > 0 ? Sqrt(x) : 1 / Sqrt(x), shape);
  if (single == std::floor(single) && std::abs(single) <= 64) {
    return Broadcast(WholePower(x, static_cast<int>(single)), shape);
  }
  // No logarithm of 0 is taken, as its gradient would be NaN even where it is not selected.
  const Array zero = Equal(x, 0);
  const Array base = Cast(x, Type::kFloat);
  // Under any other power, a negative base gives NaN.
  const Array is_whole = Equal(Floor(power), power);
  const Array size = Exp(Log(Select(zero, 1, Select(is_whole, Abs(base), base))) * power);
  const Array y = Select(zero, Select(Greater(0, power), INFINITY, Equal(power, 0)),
                         Select(IsOdd(power), Select(Greater(0, x), -size, size), size));
  return IsFloat(x.type) ? Cast(y, x.type) : Cast(Round(Cast(y, Type::kFloat)), x.type);
}

// One comparison makes both the maximum and |x|, so that the gradient is right at 0 too.
Array Softplus(const Array& x) {
  const Array positive = Greater(x, 0);
  return Select(positive, x, 0) + Apply(kLog1p, {Exp(Select(positive, -x, x))});
}

Array Elu(const Array& x, double alpha) {
  return Select(Greater(x, 0), x, alpha * (Exp(Min(x, 0)) - 1));
}

// The next float32 towards `side`, which is 1 or -1. A device may take a subnormal number for 0.
Array Neighbour(const Array& bound, float side) {
  const auto x = static_cast<float>(*bound.Single());
  const float next =
      x == 0 ? side * std::numeric_limits<float>::min() : std::nextafter(x, side * INFINITY);
  return Broadcast(next, bound.shape());
}

// Against a fixed bound, one comparison does: a >= b just if a > the number before b.
Array AtLeast(const Array& a, const Array& b) {
  const auto is_bound = [](const Array& x) {
    const auto number = static_cast<float>(x.Single().value_or(NAN));
    return number == 0 || std::isnormal(number);
  };
  if (!a.is_constant() && is_bound(b)) return Greater(a, Neighbour(b, -1));
  if (!b.is_constant() && is_bound(a)) return Greater(Neighbour(a, 1), b);
  return Max(Greater(a, b), Equal(a, b));
}

// In two's complement. Computed integers have 24 bits and a sign, which are taken one by one.
Array BitwiseAnd(const Call& c) {
  if (c[0].is_constant() && c[1].is_constant()) {
    return Fold(c[0].type, {c[0], c[1]}, [](const Numbers& n) {
      const Shape whole = IntegersOf({Type::kInt64, {2}, n});
      return static_cast<double>(whole[0] & whole[1]);
    });
  }
  Array y = Select(Greater(0, Max(c[0], c[1])), Cast(-kMostIndices, c[0].type), 0);
  for (int bit = 0; (1 << bit) < kMostIndices; ++bit) {
    const double worth = 1 << bit;
    y = y + worth * Wrapped(Floor(c[0] / worth), 2) * Wrapped(Floor(c[1] / worth), 2);
  }
  return y;
}

const Registration<Rule> kArithmeticOps[] = {
    {{"Abs"}, {Plain<kAbs>}},
    {{"Add"}, {Arithmetic<kAdd>}},
    {{"Cast"}, {[](const Call& c) { return Cast(c[0], TypeOf(c.Required("to").i())); }}},
    {{"CastLike"}, {[](const Call& c) { return Cast(c[0], c[1].type); }, "-h"}},
    {{"Ceil"}, {[](const Call& c) { return -Floor(-c[0]); }}},
    {{"Clip"}, {[](const Call& c) {
       Array y = c[0];
       if (c.Has(1) || c.Find("min") != nullptr) y = Max(y, c.Has(1) ? c[1] : c.Float("min", 0));
       if (c.Has(2) || c.Find("max") != nullptr) y = Min(y, c.Has(2) ? c[2] : c.Float("max", 0));
       return y;
     }}},
    {{"Div"}, {Arithmetic<kDivide>}},
    {{"Erf"}, {Plain<kErf>}},
    {{"Exp"}, {Plain<kExp>}},
    {{"Floor"}, {Plain<kFloor>}},
    {{"Identity"}, {[](const Call& c) { return c[0]; }}},
    {{"Log"}, {Plain<kLog>}},
    {{"Max", "Or"}, {Plain<kMax>}},
    {{"Mean"},
     {[](const Call& c) { return Plain<kAdd>(c) / static_cast<double>(c.inputs.size()); }}},
    {{"Min", "And"}, {Plain<kMin>}},
    {{"Mod"}, {[](const Call& c) {
       return c[0] - (c.Flag("fmod") ? Truncate(c[0] / c[1]) : Floor(c[0] / c[1])) * c[1];
     }}},
    {{"Mul"}, {Arithmetic<kMultiply>}},
    {{"Neg"}, {Plain<kNegate>}},
    {{"Pow"}, {Pow}},
    {{"Reciprocal"}, {[](const Call& c) { return 1 / c[0]; }}},
    {{"Round"}, {[](const Call& c) { return Round(c[0]); }}},
    {{"Sign"},
     {[](const Call& c) { return Cast(Greater(c[0], 0), c[0].type) - Greater(0, c[0]); }}},
    {{"Sqrt"}, {Plain<kSqrt>}},
    {{"Sub"}, {Plain<kSubtract>}},
    {{"Sum"}, {Plain<kAdd>}},
    {{"lionet.StopGradient"}, {[](const Call& c) { return StopGradient(c[0]); }}},
};

const Registration<Rule> kLogicOps[] = {
    {{"BitwiseAnd"}, {BitwiseAnd}},
    {{"BitwiseOr"}, {[](const Call& c) { return c[0] - BitwiseAnd(c) + c[1]; }}},
    {{"BitwiseXor"}, {[](const Call& c) {
       const Array both = BitwiseAnd(c);
       return (c[0] - both) + (c[1] - both);
     }}},
    {{"Equal"}, {Plain<kEqual>}},
    {{"Greater"}, {Plain<kGreater>}},
    {{"GreaterOrEqual"}, {[](const Call& c) { return AtLeast(c[0], c[1]); }}},
    {{"IsInf"}, {[](const Call& c) {
       return Max(Equal(c[0], c.Flag("detect_positive", true) ? INFINITY : NAN),
                  Equal(c[0], c.Flag("detect_negative", true) ? -INFINITY : NAN));
     }}},
    {{"IsNaN"}, {[](const Call& c) { return Not(Equal(c[0], c[0])); }}},
    {{"Less"}, {[](const Call& c) { return Greater(c[1], c[0]); }}},
    {{"LessOrEqual"}, {[](const Call& c) { return AtLeast(c[1], c[0]); }}},
    {{"Not"}, {[](const Call& c) { return Not(c[0]); }}},
    {{"Where"}, {[](const Call& c) { return Select(c[0], c[1], c[2]); }}},
    {{"Xor"}, {[](const Call& c) { return Not(Equal(c[0], c[1])); }}},
};

const Registration<Rule> kActivationOps[] = {
    {{"Celu"},
     {[](const Call& c) { return c.Float("alpha", 1) * Elu(c[0] / c.Float("alpha", 1), 1); }}},
    {{"Elu"}, {[](const Call& c) { return Elu(c[0], c.Float("alpha", 1)); }}},
    {{"Gelu"}, {[](const Call& c) {
       return Apply(c.context.graph, c[0], c.Text("approximate", "") == "tanh" ? GeluTanh : Gelu);
     }}},
    {{"HardSigmoid"}, {[](const Call& c) {
       return Clip(c[0] * c.Float("alpha", 0.2) + c.Float("beta", 0.5), 0, 1);
     }}},
    {{"HardSwish"}, {[](const Call& c) { return c[0] * Clip(c[0] / 6 + 0.5, 0, 1); }}},
    {{"LeakyRelu"}, {[](const Call& c) {
       const auto slope = static_cast<float>(c.Float("alpha", 0.01));
       return Apply(c.context.graph, c[0], [&](Value x) { return LeakyRelu(x, slope); });
     }}},
    {{"Mish"}, {[](const Call& c) { return c[0] * Tanh(Softplus(c[0])); }}},
    {{"PRelu"}, {[](const Call& c) { return Select(Greater(c[0], 0), c[0], c[0] * c[1]); }, "-w"}},
    {{"Relu"}, {Plain<kRelu>}},
    {{"Selu"}, {[](const Call& c) {
       return c.Float("gamma", 1.0507009873554805) *
              Elu(c[0], c.Float("alpha", 1.6732632423543772));
     }}},
    {{"Shrink"}, {[](const Call& c) {
       const double bias = c.Float("bias", 0);
       return Select(Greater(Abs(c[0]), c.Float("lambd", 0.5)),
                     c[0] - Select(Greater(c[0], 0), bias, -bias), 0);
     }}},
    {{"Sigmoid"}, {Plain<kSigmoid>}},
    {{"Softplus"}, {[](const Call& c) { return Softplus(c[0]); }}},
    {{"Softsign"}, {[](const Call& c) { return c[0] / (1 + Abs(c[0])); }}},
    {{"Swish"}, {[](const Call& c) { return c[0] * Sigmoid(c[0] * c.Float("alpha", 1)); }}},
    {{"Tanh"}, {Plain<kTanh>}},
    {{"ThresholdedRelu"},
     {[](const Call& c) { return Select(Greater(c[0], c.Float("alpha", 1)), c[0], 0); }}},
};

}  // namespace
}  // namespace lionet::onnx
