// Scales a part of a picture, along one axis and then the other. Sums are in fixed point, so that
// every host gets the same pixels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/image/image.h"

namespace lionet {

// A run of a picture's columns or rows, in pixels.
struct Stretch {
  double start;
  double length;
};

// 22 bits leave room for a byte, a sign and the cubic's overshoot in 32; deeper samples are summed
// in 64.
inline constexpr int kTapFractionBits = 22;
inline constexpr int32_t kHalfTap = 1 << (kTapFractionBits - 1);

// One output pixel, as a weighted sum of the inputs from `first` on.
struct Taps {
  size_t first;
  std::vector<int32_t> weights;
};
using Filter = std::vector<Taps>;

// From `stretch` of `inputs` pixels to `outputs`, by a bilinear or a bicubic kernel.
Filter MakeFilter(Stretch stretch, int inputs, int outputs, bool cubic);
// The inputs that this filter reads.
Range Reach(Stretch stretch, int inputs, int outputs, bool cubic);

// Fills [channels, down.size(), across.size()] with numbers from 0 to 255.
void Resample(const Image& image, const Filter& across, const Filter& down,
              std::span<float> values);
// The same in SIMD, for the commonest pictures: [height, width, 3] of 8 bits.
void ResampleRgb(const uint8_t* pixels, size_t width, const Filter& across, const Filter& down,
                 float* values);

}  // namespace lionet
