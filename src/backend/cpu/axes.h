// Walks through memory, described by the size and stride of each axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lionet/shape.h"

namespace lionet::cpu {

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;  // In elements.
};

// Outermost first.
using Axes = std::vector<Axis>;
using Offsets = std::vector<std::ptrdiff_t>;

// The axes of a dense, row-major tensor.
Axes DenseAxes(const Shape& shape);

// The same walk in the fewest axes, but at least one.
Axes Coalesce(const Axes& axes);

// The offset at each position of the walk.
Offsets Enumerate(const Axes& axes);

// The offset at one position.
inline int64_t OffsetAt(const Axes& axes, int64_t position) {
  int64_t offset = 0;
  for (size_t i = axes.size(); i-- > 0;) {
    offset += position % axes[i].size * axes[i].stride;
    position /= axes[i].size;
  }
  return offset;
}

}  // namespace lionet::cpu
