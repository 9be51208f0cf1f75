#include "data/augment/colours.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace lionet::augment {
namespace {

constexpr int kTopLevel = 255;
constexpr std::array<float, 3> kLuma = {0.2989F, 0.587F, 0.114F};

template <typename Change>
void ChangeEach(std::span<float> values, Change change) {
  float* const x = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) x[i] = change(x[i]);
}

// With no comparison, which would keep the compiler from vectorising a long loop.
float Greatest(float a, float b) { return 0.5F * (a + b + std::abs(a - b)); }
float Least(float a, float b) { return 0.5F * (a + b - std::abs(a - b)); }

// How much of a primary colour is gone at a hue that lies this many sixths of the circle from its
// own: none up to 1, and all from 2 on.
[[gnu::always_inline]] inline float Faded(float sixths) {
  const float round = sixths + 15;
  const float apart = std::abs(round - 6 * static_cast<float>(static_cast<int>(round / 6)) - 3);
  return 0.5F * (std::abs(apart - 1) - std::abs(apart - 2) + 1);
}

// Afterwards the values are from 0 to 255, and a cast to int rounds them.
void ToLevels(const Planes& image) {
  ChangeEach(image.values, [scale = kTopLevel / image.white](float x) {
    return Within(x * scale + 0.5F, kTopLevel);
  });
}

}  // namespace

// In eight running sums, which keep their order on any processor.
float Mean(std::span<const float> values) {
  constexpr size_t kLanes = 8;
  std::array<float, kLanes> sums{};
  size_t done = 0;
  for (; done + kLanes <= values.size(); done += kLanes) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += values[done + lane];
  }
  const double rest = std::accumulate(values.begin() + done, values.end(), 0.0);
  return static_cast<float>(std::accumulate(sums.begin(), sums.end(), rest) / values.size());
}

void ScaleBrightness(const Planes& image, float factor) {
  ChangeEach(image.values,
             [factor, white = image.white](float x) { return Within(x * factor, white); });
}

void ScaleContrast(const Planes& image, float factor) {
  float grey = 0;
  for (int64_t channel = 0; channel < image.channels(); ++channel)
    grey += Mean(image[channel]) * (image.channels() == 3 ? kLuma[channel] : 1);
  ChangeEach(image.values, [factor, rest = (1 - factor) * grey, white = image.white](float x) {
    return Within(x * factor + rest, white);
  });
}

void ScaleSaturation(const Planes& image, float factor) {
  if (image.channels() != 3) return;
  float* const red = image[0].data();
  float* const green = image[1].data();
  float* const blue = image[2].data();
  const float white = image.white;
#pragma omp simd
  for (int64_t i = 0; i < image.size.pixels(); ++i) {
    const float rest =
        (1 - factor) * (kLuma[0] * red[i] + kLuma[1] * green[i] + kLuma[2] * blue[i]);
    red[i] = Within(red[i] * factor + rest, white);
    green[i] = Within(green[i] * factor + rest, white);
    blue[i] = Within(blue[i] * factor + rest, white);
  }
}

// The blur weighs a pixel 5, and its eight neighbours 1 each. The image's edges stay.
void ScaleSharpness(const Planes& image, float factor) {
  const int64_t width = image.size.width;
  const float white = image.white;
  const float blurred = (1 - factor) / 13;
  std::vector<float> before;
  for (int64_t channel = 0; channel < image.channels(); ++channel) {
    before.assign(image[channel].begin(), image[channel].end());
    for (int64_t y = 1; y + 1 < image.size.height; ++y) {
      const float* const row = &before[y * width];
      float* const to = &image[channel][y * width];
      const auto column = [=](int64_t x) { return row[x - width] + row[x] + row[x + width]; };
#pragma omp simd
      for (int64_t x = 1; x < width - 1; ++x) {
        const float sum = column(x - 1) + column(x) + column(x + 1) + 4 * row[x];
        to[x] = Within(row[x] * factor + sum * blurred, white);
      }
    }
  }
}

// Hues are in sixths of the circle. The greatest and the least of a pixel's colours stay.
void TurnHue(const Planes& image, float turn) {
  if (image.channels() != 3) return;
  float* const red = image[0].data();
  float* const green = image[1].data();
  float* const blue = image[2].data();
#pragma omp simd
  for (int64_t i = 0; i < image.size.pixels(); ++i) {
    const float r = red[i];
    const float g = green[i];
    const float b = blue[i];
    const float high = Greatest(g, b);
    const float low = Least(g, b);
    const float most = Greatest(r, high);
    const float least = Least(r, low);
    const float chroma = std::abs(most - least);
    // The way from red by the circle's shorter side, times the chroma.
    const float way = Least((most - r) + (high - low) + 2 * (low - least), 3 * chroma);
    const float hue = std::copysign(way / (chroma + 1e-30F), g - b) + 6 * turn;
    red[i] = most - chroma * Faded(hue);
    green[i] = most - chroma * Faded(hue - 2);
    blue[i] = most - chroma * Faded(hue - 4);
  }
}

void Posterize(const Planes& image, int bits) {
  ToLevels(image);
  ChangeEach(image.values, [kept = -(1 << (8 - bits)), step = image.white / kTopLevel](float x) {
    return static_cast<float>(static_cast<int>(x) & kept) * step;
  });
}

void Solarize(const Planes& image, float threshold) {
  ChangeEach(image.values, [from = threshold * image.white, white = image.white](float x) {
    return std::abs(x - white * (0.5F + std::copysign(0.5F, x - from)));
  });
}

void AutoContrast(const Planes& image) {
  for (int64_t channel = 0; channel < image.channels(); ++channel) {
    float least = image[channel][0];
    float most = least;
    for (const float x : image[channel]) {
      least = x < least ? x : least;
      most = x > most ? x : most;
    }
    if (most == least) continue;
    ChangeEach(image[channel], [least, scale = image.white / (most - least)](float x) {
      return (x - least) * scale;
    });
  }
}

// As in Pillow, the pixels of the highest level that occurs do not count.
void Equalize(const Planes& image) {
  ToLevels(image);
  for (int64_t channel = 0; channel < image.channels(); ++channel) {
    std::array<int64_t, kTopLevel + 1> counts{};
    for (const float x : image[channel]) ++counts[static_cast<int>(x)];
    const int64_t highest =
        *std::find_if(counts.rbegin(), counts.rend(), [](int64_t count) { return count > 0; });
    const int64_t step = (image.size.pixels() - highest) / kTopLevel;
    std::array<float, kTopLevel + 1> values{};
    int64_t below = step / 2;
    for (int level = 0; level <= kTopLevel; below += counts[level++]) {
      const int64_t spread = step == 0 ? level : std::min<int64_t>(below / step, kTopLevel);
      values[level] = static_cast<float>(spread) * (image.white / kTopLevel);
    }
    for (float& x : image[channel]) x = values[static_cast<int>(x)];
  }
}

}  // namespace lionet::augment
