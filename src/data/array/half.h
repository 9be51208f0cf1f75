// The 16-bit floats of other tools' files.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace lionet {

struct StoredBfloat16 {
  uint16_t bits;
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// A sign, 5 bits of exponent biased by 15, and 10 of fraction.
struct StoredFloat16 {
  uint16_t bits;
  explicit operator float() const {
    // In a float's places, the exponent lacks only the difference of the biases: 127 - 15.
    float size = std::bit_cast<float>((bits & 0x7FFFU) << 13) * 0x1p112F;
    if ((bits & 0x7C00) == 0x7C00) size = (bits & 0x3FF) == 0 ? INFINITY : NAN;
    return (bits >> 15) == 0 ? size : -size;
  }
};

}  // namespace lionet
