#include "data/augment/warp.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/reflection.h"
#include "lionet/reader.h"

namespace lionet::augment {
namespace {

// Where the pixels of one row come from: pixel i from (x + i * warp.xx, y + i * warp.yx).
struct RowStart {
  RowStart(const Warp& warp, PlaneSize size, int row) {
    const float across = 0.5F * static_cast<float>(size.width - 1);
    const float down = 0.5F * static_cast<float>(size.height - 1);
    const float below = static_cast<float>(row) - down;
    x = across + warp.dx + warp.xy * below - warp.xx * across;
    y = down + warp.dy + warp.yy * below - warp.yx * across;
  }

  float x;
  float y;
};

bool MovesWholePixels(const Warp& warp) {
  return warp.xy == 0 && warp.yx == 0 && std::abs(warp.xx) == 1 && std::abs(warp.yy) == 1 &&
         warp.dx == std::floor(warp.dx) && warp.dy == std::floor(warp.dy);
}

// Flips and shifts, which need no arithmetic.
void MovePixels(const Warp& warp, bool reflect, const Planes& image) {
  const int height = image.size.height;
  const int width = image.size.width;
  const auto source = [&](int place, int size) {
    if (place >= 0 && place < size) return place;
    return reflect ? static_cast<int>(Reflected(place, size)) : -1;
  };
  thread_local std::vector<float> scratch;
  scratch.assign(image.values.begin(), image.values.end());
  const RowStart start(warp, image.size, 0);
  const auto left = static_cast<int>(start.x);
  const auto step = static_cast<int>(warp.xx);
  // The columns that come from inside.
  const int first = std::clamp(step > 0 ? -left : left - width + 1, 0, width);
  const int end = std::clamp(step > 0 ? width - left : left + 1, first, width);
  for (int y = 0; y < height; ++y) {
    const int row = source(static_cast<int>(start.y) + y * static_cast<int>(warp.yy), height);
    for (int64_t plane = 0; plane < std::ssize(scratch); plane += image.size.pixels()) {
      float* to = &image.values[plane + int64_t{y} * width];
      if (row < 0) {
        std::fill_n(to, width, 0.0F);
        continue;
      }
      const float* from = &scratch[plane + int64_t{row} * width];
      const auto edge = [&](int x) { return reflect ? from[source(left + step * x, width)] : 0; };
      for (int x = 0; x < first; ++x) to[x] = edge(x);
      if (step < 0) {
#pragma omp simd
        for (int64_t x = first; x < end; ++x) to[x] = from[left - x];
      } else if (first < end) {
        std::copy(from + left + first, from + left + end, to + first);
      }
      for (int x = end; x < width; ++x) to[x] = edge(x);
    }
  }
}

// Along one axis, for each pixel of a row: the first of its two sources in the framed image, and
// the weight of the second.
struct Sources {
  void Find(float start, float step, int count, int size, bool reflect) {
    firsts.resize(count);
    weights.resize(count);
    int* const first = firsts.data();
    float* const weight = weights.data();
    const auto last = static_cast<float>(size - 1);
#pragma omp simd
    for (int i = 0; i < count; ++i) weight[i] = start + step * static_cast<float>(i);
    if (reflect) {
      const float period = std::max(2 * last, 1.0F);
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        const float far = std::abs(weight[i]);
        const float folded = far - period * static_cast<float>(static_cast<int>(far / period));
        weight[i] = last - std::abs(last - folded);
      }
    }
#pragma omp simd
    for (int i = 0; i < count; ++i) weight[i] = Within(weight[i] + 1, last + 2);
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      first[i] = static_cast<int>(weight[i]);
      weight[i] -= static_cast<float>(first[i]);
    }
  }

  std::vector<int> firsts;
  std::vector<float> weights;
};

void Interpolate(const Warp& warp, bool reflect, const Planes& image) {
  const int height = image.size.height;
  const int width = image.size.width;
  // A black frame, of one pixel before and two after, saves every test of the edges.
  const int64_t stride = width + 3;
  const int64_t plane = stride * (height + 3);
  thread_local std::vector<float> framed;
  framed.assign(plane * image.channels(), 0);
  for (int64_t channel = 0; channel < image.channels(); ++channel) {
    for (int64_t y = 0; y < height; ++y)
      std::copy_n(&image[channel][y * width], width,
                  &framed[channel * plane + (y + 1) * stride + 1]);
  }
  Sources across;
  Sources down;
  for (int y = 0; y < height; ++y) {
    const RowStart start(warp, image.size, y);
    across.Find(start.x, warp.xx, width, width, reflect);
    down.Find(start.y, warp.yx, width, height, reflect);
    int* const corners = down.firsts.data();
    const int* const columns = across.firsts.data();
    const float* const rightwards = across.weights.data();
    const float* const downwards = down.weights.data();
#pragma omp simd
    for (int x = 0; x < width; ++x) corners[x] = corners[x] * static_cast<int>(stride) + columns[x];
    for (int64_t channel = 0; channel < image.channels(); ++channel) {
      const float* const above = &framed[channel * plane];
      const float* const below = above + stride;
      float* const to = &image[channel][int64_t{y} * width];
#pragma omp simd
      for (int x = 0; x < width; ++x) {
        const int at = corners[x];
        const float left = above[at] + downwards[x] * (below[at] - above[at]);
        const float right = above[at + 1] + downwards[x] * (below[at + 1] - above[at + 1]);
        to[x] = left + rightwards[x] * (right - left);
      }
    }
  }
}

}  // namespace

Warp Warp::Turn(float degrees) {
  const double angle = degrees * std::numbers::pi / 180;
  const auto cosine = static_cast<float>(std::cos(angle));
  const auto sine = static_cast<float>(std::sin(angle));
  return {.xx = cosine, .xy = -sine, .yx = sine, .yy = cosine};
}

Warp Warp::Then(const Warp& next) const {
  return {xx * next.xx + xy * next.yx,      xx * next.xy + xy * next.yy,
          xx * next.dx + xy * next.dy + dx, yx * next.xx + yy * next.yx,
          yx * next.xy + yy * next.yy,      yx * next.dx + yy * next.dy + dy};
}

void WarpImage(const Warp& warp, bool reflect, const Planes& image) {
  if (warp == Warp{}) return;
  (MovesWholePixels(warp) ? MovePixels : Interpolate)(warp, reflect, image);
}

void WarpMask(const Warp& warp, PlaneSize size, std::span<int32_t> mask) {
  if (warp == Warp{}) return;
  const std::vector<int32_t> from(mask.begin(), mask.end());
  const auto width = static_cast<float>(size.width);
  const auto height = static_cast<float>(size.height);
  auto label = mask.begin();
  for (int row = 0; row < size.height; ++row) {
    const RowStart start(warp, size, row);
    for (int column = 0; column < size.width; ++column) {
      const float x = start.x + warp.xx * static_cast<float>(column) + 0.5F;
      const float y = start.y + warp.yx * static_cast<float>(column) + 0.5F;
      const bool inside = x >= 0 && x < width && y >= 0 && y < height;
      *label++ = inside ? from[static_cast<int64_t>(y) * size.width + static_cast<int64_t>(x)]
                        : kIgnoredLabel;
    }
  }
}

}  // namespace lionet::augment
