// The statistics of a sample of random numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace lionet {

struct Moments {
  explicit Moments(const std::vector<float>& numbers)
      : least(std::ranges::min(numbers)), greatest(std::ranges::max(numbers)) {
    const auto count = static_cast<double>(numbers.size());
    for (const float x : numbers) mean += x / count;
    double variance = 0;
    for (const float x : numbers) variance += std::pow(x - mean, 2) / count;
    deviation = std::sqrt(variance);
    for (const float x : numbers) kurtosis += std::pow((x - mean) / deviation, 4) / count;
  }

  double least;
  double greatest;
  double mean = 0;
  double deviation = 0;
  double kurtosis = 0;  // 1.8 for a uniform distribution, 3 for a normal one.
};

}  // namespace lionet
