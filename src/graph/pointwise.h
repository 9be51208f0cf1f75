// The convolutions that are plain products of [pixels, channels] by [filters, channels].
#pragma once

#include <algorithm>

#include "graph/op.h"

namespace lionet {

// Each output pixel reads the input pixel at its own place, so the images are plain matrices.
inline bool IsPointwise(const op::Conv& conv) {
  const auto all = [](const Shape& values, int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
  };
  const Window& window = conv.window;
  return conv.groups == 1 && all(window.size, 1) && all(window.stride, 1) && all(window.pad, 0) &&
         all(window.pad_end, 0);
}

}  // namespace lionet
