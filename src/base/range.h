// Cutting a count into nearly equal runs.
#pragma once

#include <compare>
#include <cstdint>

namespace lionet {

// [first, end).
struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
  auto operator<=>(const Range&) const = default;
};

// Part `index` of `parts`: floor(index * count / parts) up to the same of index + 1.
constexpr Range Part(int64_t count, int64_t parts, int64_t index) {
  return {index * count / parts, (index + 1) * count / parts};
}

}  // namespace lionet
