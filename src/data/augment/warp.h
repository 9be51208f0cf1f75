// Flips, shifts, turns and shears. Any chain of them is one affine map, so an image is resampled
// once, and its mask moves alike.
#pragma once

#include <cstdint>
#include <span>

#include "data/augment/planes.h"

namespace lionet::augment {

// The pixel at (x, y) from the centre comes from (xx x + xy y + dx, yx x + yy y + dy).
struct Warp {
  float xx = 1;
  float xy = 0;
  float dx = 0;
  float yx = 0;
  float yy = 1;
  float dy = 0;

  // Counter-clockwise.
  static Warp Turn(float degrees);
  // This move, and then `next`.
  Warp Then(const Warp& next) const;
  bool operator==(const Warp&) const = default;
};

// Bilinear. What comes from outside is black, or under `reflect` the image's reflection.
void WarpImage(const Warp& warp, bool reflect, const Planes& image);
// By the nearest pixel. What comes from outside is kIgnoredLabel.
void WarpMask(const Warp& warp, PlaneSize size, std::span<int32_t> mask);

}  // namespace lionet::augment
