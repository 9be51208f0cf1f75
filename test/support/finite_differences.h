// Compares a gradient with central differences of a function that is computed in float32.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

namespace lionet {

struct Differentiable {
  std::function<double(const std::vector<float>&)> f;
  // The sum of the magnitudes of the terms that make up f, which bounds its rounding error.
  double magnitude = 1;
};

// Succeeds if `gradient` is that of f at x, within 0.2% of its largest element and the rounding of
// f. An element at a kink of f is passed over, but at least three in four must be judged.
testing::AssertionResult IsGradient(const std::vector<float>& gradient, const Differentiable& of,
                                    const std::vector<float>& x);

}  // namespace lionet
