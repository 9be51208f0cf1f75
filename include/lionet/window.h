// The geometry that convolution and pooling share.
#pragma once

#include "lionet/shape.h"

namespace lionet {

// A window that slides over 1 to 3 spatial axes. Each member has one entry an axis, outermost
// first. Along an axis, tap k of output o lies on input o * stride - pad + k * dilation, and
//   outputs = floor((inputs + pad + pad_end - (size - 1) * dilation - 1) / stride) + 1.
struct Window {
  Shape size;
  Shape stride;
  Shape pad;
  Shape pad_end;
  Shape dilation;

  bool operator==(const Window&) const = default;
};

enum class PoolMode {
  kMax,                // The gradient goes to the first maximum, in row-major order of the taps.
  kMaxAllTies,         // The gradient goes, whole, to every cell that equals the maximum.
  kAverage,            // Divides by the number of taps that lie on real cells.
  kAverageWithPadding  // Divides by the number of taps.
};

}  // namespace lionet
