// Float64 numbers that carry a bound on how far a sound float32 computation may stray from them.
// The op table's tolerances all follow from the rules in this file.
#pragma once

#include <cmath>

namespace lionet {

// The relative error of one rounding to float32.
inline constexpr double kRounding = 0x1p-24;
// Division, roots and transcendental functions: 8 units in the last place. OpenCL promises 2.5
// to 5.
inline constexpr double kFunctionError = 16 * kRounding;

struct Estimate {
  double value = 0;
  double error = 0;
};

// Infinities and NaNs have to be met exactly.
inline Estimate Rounded(double value, double inherited, double relative = kRounding) {
  return {value, std::isfinite(value) ? inherited + relative * std::abs(value) : 0};
}

// Errors pass through each operation to first order.
inline Estimate operator+(Estimate a, Estimate b) {
  return Rounded(a.value + b.value, a.error + b.error);
}
inline Estimate operator-(Estimate a, Estimate b) { return a + Estimate{-b.value, b.error}; }
inline Estimate operator*(Estimate a, Estimate b) {
  return Rounded(a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error);
}
inline Estimate operator/(Estimate a, Estimate b) {
  const double ratio = a.value / b.value;
  return Rounded(ratio, (a.error + std::abs(ratio) * b.error) / std::abs(b.value), kFunctionError);
}
inline Estimate Exp(Estimate a) {
  return Rounded(std::exp(a.value), std::exp(a.value) * a.error, kFunctionError);
}
inline Estimate Log(Estimate a) {
  return Rounded(std::log(a.value), a.error / a.value, kFunctionError);
}
inline Estimate Pow(Estimate a, double power) { return Exp(Log(a) * Estimate{power}); }

// A sum of n terms, in any order. Its roundings add up like a random walk: to about one rounding
// of the sum of magnitudes where the terms cancel, and to under sqrt(n) roundings of the sum where
// they do not. The factors leave room for the walk's tail and for Winograd's transforms.
class Total {
 public:
  void Add(Estimate term) {
    sum_ += term.value;
    magnitude_ += std::abs(term.value);
    inherited_ += term.error;
    ++terms_;
  }

  Estimate Get() const {
    return Rounded(sum_, inherited_ + 16 * kRounding * magnitude_, std::sqrt(terms_) * kRounding);
  }
  Estimate Mean() const { return Get() / Estimate{terms_}; }

 private:
  double sum_ = 0;
  double magnitude_ = 0;
  double inherited_ = 0;
  double terms_ = 0;
};

}  // namespace lionet
