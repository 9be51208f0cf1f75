// An image as a record holds it.
#pragma once

#include <cstdint>
#include <span>

#include "lionet/shape.h"

namespace lionet::augment {

struct PlaneSize {
  // Of a record [C, H, W] or [H, W]. One of a single axis is a single row.
  explicit PlaneSize(const Shape& record)
      : height(record.size() > 1 ? static_cast<int>(record[record.size() - 2]) : 1),
        width(static_cast<int>(record.back())) {}

  int64_t pixels() const { return int64_t{height} * width; }

  int height;
  int width;
};

struct Planes {
  int64_t channels() const { return std::ssize(values) / size.pixels(); }
  std::span<float> operator[](int64_t channel) const {
    return values.subspan(channel * size.pixels(), size.pixels());
  }

  std::span<float> values;  // [channels, height, width]
  PlaneSize size;
  float white = 255;  // Black is 0.
};

// x, brought into [0, most]. Compilers vectorise this form, and not std::clamp.
inline float Within(float x, float most) {
  const float above = x > 0 ? x : 0;
  return above < most ? above : most;
}

}  // namespace lionet::augment
