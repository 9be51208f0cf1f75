// The operators of an element-wise expression, in float64.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/op_reference_estimate.h"
#include "graph/expression.h"

namespace lionet {

inline double Apply(Operator op, double a, double b, double c) {
  using enum Operator;
  switch (op) {
    case kNegate:
      return -a;
    case kAbs:
      return std::abs(a);
    case kFloor:
      return std::floor(a);
    case kTruncate:
      return std::isnan(a) ? -0x1p31 : std::trunc(std::clamp(a, -0x1p31, 0x1p31 - 128)) + 0.0;
    case kSqrt:
      return std::sqrt(a);
    case kExp:
      return std::exp(a);
    case kLog:
      return std::log(a);
    case kLog1p:
      return std::log1p(a);
    case kErf:
      return std::erf(a);
    case kCos:
      return std::cos(a);
    case kTanh:
      return std::tanh(a);
    case kSigmoid:
      return 1 / (1 + std::exp(-a));
    case kRelu:
      return a < 0 ? 0 : a;
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return a / b;
    case kMin:
      return b < a ? b : a;
    case kMax:
      return b > a ? b : a;
    case kGreater:
      return a > b ? 1 : 0;
    case kEqual:
      return a == b ? 1 : 0;
    default:
      return a != 0 ? b : c;
  }
}

// An expression rounds after each operator, so on exact operands only the library functions may
// differ at all. That is what shows up a fused multiply-add.
inline Estimate Apply(Operator op, Estimate a, Estimate b, Estimate c) {
  const double exact = Apply(op, a.value, b.value, c.value);
  double inherited = 0;
  for (int corner = 0; corner < 8; ++corner) {
    const auto moved = [&](Estimate x, int bit) {
      return x.value + ((corner & bit) != 0 ? x.error : -x.error);
    };
    const double other = Apply(op, moved(a, 1), moved(b, 2), moved(c, 4));
    inherited = std::max(inherited, std::abs(other - exact));
  }
  // Near its zeros a cosine is only as good as its reduced argument.
  if (op == Operator::kCos) inherited += 4 * kRounding;
  const bool function =
      (op >= Operator::kSqrt && op <= Operator::kSigmoid) || op == Operator::kDivide;
  const double rounding = inherited > 0 ? 2 * kRounding : 0;
  return Rounded(static_cast<float>(exact), inherited, function ? kFunctionError : rounding);
}

}  // namespace lionet
