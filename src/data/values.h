// What the readers share in turning stored numbers into values and labels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

namespace lionet {

inline bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// Nothing unless the number is whole and fits.
inline std::optional<int32_t> ToLabel(double number) {
  if (std::abs(number) <= std::numeric_limits<int32_t>::max() && number == std::floor(number)) {
    return static_cast<int32_t>(number);
  }
  return std::nullopt;
}

}  // namespace lionet
