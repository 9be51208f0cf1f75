// ONNX's circular and hyperbolic functions, made of the operators that a Map has.
#include <cmath>
#include <numbers>

#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

using enum Operator;
using std::numbers::pi;

// Into [-pi, pi]. The first part of 2 pi has so few bits that its multiples are exact.
Array WithinOneTurn(const Array& x) {
  const Array turns = Floor(x / (2 * pi) + 0.5);
  return x - turns * 6.28125 - turns * (2 * pi - 6.28125);
}

Array Cos(const Array& x) { return Apply(kCos, {x.is_constant() ? x : WithinOneTurn(x)}); }

// Near 0, a shifted cosine would lose the digits that the series keeps.
Array Sin(const Array& x) {
  if (x.is_constant()) return Fold(x.type, {x}, [](const Numbers& n) { return std::sin(n[0]); });
  const Array angle = WithinOneTurn(x);
  const Array square = angle * angle;
  return Select(Greater(square, 0.04), Apply(kCos, {angle - pi / 2}),
                angle * (1 - square / 6 * (1 - square / 20)));
}

// a / (1 + sqrt(1 + a^2)) is the tangent of half the angle. After three halvings, |a| < 0.2, where
// five terms of the series a - a^3 / 3 + ... are exact to a float's precision.
Array Atan(const Array& x) {
  Array a = Clip(x, -1e18, 1e18);
  for (int halving = 0; halving < 3; ++halving) a = a / (1 + Sqrt(1 + a * a));
  const Array s = a * a;
  return 8 * a * (1 - s * (1.0 / 3 - s * (1.0 / 5 - s * (1.0 / 7 - s / 9))));
}

Array Asin(const Array& x) { return 2 * Atan(x / (1 + Sqrt((1 - x) * (1 + x)))); }
Array Acos(const Array& x) { return 2 * Atan(Sqrt((1 - x) / (1 + x))); }
Array Log1p(const Array& x) { return Apply(kLog1p, {x}); }

Array Asinh(const Array& x) {
  const Array sign = Select(Greater(0, x), -1, 1);
  return sign * Log1p(sign * x + x * x / (1 + Sqrt(1 + x * x)));
}

Array Acosh(const Array& x) { return Log1p(x - 1 + Sqrt(x - 1) * Sqrt(x + 1)); }

const Registration<Rule> kTrigonometricOps[] = {
    {{"Acos"}, {[](const Call& c) { return Acos(c[0]); }}},
    {{"Acosh"}, {[](const Call& c) { return Acosh(c[0]); }}},
    {{"Asin"}, {[](const Call& c) { return Asin(c[0]); }}},
    {{"Asinh"}, {[](const Call& c) { return Asinh(c[0]); }}},
    {{"Atan"}, {[](const Call& c) { return Atan(c[0]); }}},
    {{"Atanh"}, {[](const Call& c) { return (Log1p(c[0]) - Log1p(-c[0])) / 2; }}},
    {{"Cos"}, {[](const Call& c) { return Cos(c[0]); }}},
    {{"Cosh"}, {[](const Call& c) { return (Exp(c[0]) + Exp(-c[0])) / 2; }}},
    {{"Sin"}, {[](const Call& c) { return Sin(c[0]); }}},
    {{"Sinh"}, {[](const Call& c) { return Tanh(c[0]) * (Exp(c[0]) + Exp(-c[0])) / 2; }}},
    {{"Tan"}, {[](const Call& c) { return Sin(c[0]) / Cos(c[0]); }}},
};

}  // namespace
}  // namespace lionet::onnx
