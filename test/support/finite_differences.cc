#include "support/finite_differences.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

namespace lionet {
namespace {

struct Slope {
  double value;
  double tolerance;
};

// The central difference (f(h) - f(-h)) / 2h is off by d3 / 12h where f is smooth, and by at most
// max(|d3|, |d4|) / h where it has a kink, with d3 and d4 the third and fourth differences over
// -2h..2h. So those two say, without a look at the gradient, whether a step can be trusted. Shorter
// steps dodge kinks and curvature, and pay for it in rounding, which grows as 1 / h.
std::optional<Slope> Measure(const std::function<double(double)>& f, double f0, double accuracy,
                             double rounding) {
  for (const double h : {0x1p-6, 0x1p-8, 0x1p-10}) {
    const double ahead = f(h);
    const double behind = f(-h);
    const double far_ahead = f(2 * h);
    const double far_behind = f(-2 * h);
    const double d3 = far_ahead - 2 * ahead + 2 * behind - far_behind;
    const double d4 = far_ahead - 4 * ahead + 6 * f0 - 4 * behind + far_behind;
    const double tolerance = accuracy + rounding / h;
    if (std::max(std::abs(d3), std::abs(d4)) / h <= tolerance) {
      return Slope{(ahead - behind) / (2 * h), tolerance};
    }
  }
  return std::nullopt;
}

}  // namespace

testing::AssertionResult IsGradient(const std::vector<float>& gradient, const Differentiable& of,
                                    const std::vector<float>& x) {
  double largest = 0;
  for (const float slope : gradient) largest = std::max<double>(largest, std::abs(slope));
  // The weights of d4 have a norm of 8.4, and each value of f is off by about one rounding.
  const double rounding = 8 * std::numeric_limits<float>::epsilon() * of.magnitude;
  const double f0 = of.f(x);
  size_t judged = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto along = [&](double step) {
      std::vector<float> moved = x;
      moved[i] = static_cast<float>(x[i] + step);
      return of.f(moved);
    };
    const std::optional<Slope> slope = Measure(along, f0, 2e-3 * largest, rounding);
    if (!slope) continue;
    ++judged;
    if (!std::isfinite(gradient.at(i)) || std::abs(gradient[i] - slope->value) > slope->tolerance) {
      return testing::AssertionFailure()
             << "element " << i << " has the gradient " << gradient[i]
             << ", but finite differences give " << slope->value << " +- " << slope->tolerance;
    }
  }
  if (4 * judged < 3 * x.size()) {
    return testing::AssertionFailure() << "only " << judged << " of " << x.size()
                                       << " elements are clear of kinks; use a smaller case";
  }
  return testing::AssertionSuccess();
}

}  // namespace lionet
