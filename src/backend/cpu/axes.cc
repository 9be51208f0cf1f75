#include "backend/cpu/axes.h"

#include <utility>

namespace lionet::cpu {

Axes DenseAxes(const Shape& shape) {
  Axes axes(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    axes[i] = {shape[i], stride};
    stride *= shape[i];
  }
  return axes;
}

Axes Coalesce(const Axes& axes) {
  Axes fewest;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!fewest.empty() && fewest.back().stride == axis.size * axis.stride) {
      fewest.back() = {fewest.back().size * axis.size, axis.stride};
    } else {
      fewest.push_back(axis);
    }
  }
  return fewest.empty() ? Axes{{1, 1}} : fewest;
}

Offsets Enumerate(const Axes& axes) {
  Offsets offsets = {0};
  for (const Axis& axis : axes) {
    Offsets longer;
    longer.reserve(offsets.size() * axis.size);
    for (const std::ptrdiff_t start : offsets) {
      for (int64_t i = 0; i < axis.size; ++i) longer.push_back(start + i * axis.stride);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

}  // namespace lionet::cpu
