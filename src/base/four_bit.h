// Blocks of 4-bit numbers: the NormalFloat (NF4) of QLoRA, by Dettmers and others, 2023.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>

namespace lionet {

// Number i is scale * kLevels[its code]. The levels are quantiles of a normal distribution, so that
// a trained matrix uses all of them about equally often. One of them is exactly 0.
struct FourBitBlock {
  static constexpr int64_t kNumbers = 64;
  static constexpr std::array<float, 16> kLevels = {
      -1.0F,        -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
      -0.09105004F, 0.0F,         0.07958030F,  0.16093020F,  0.24611230F,  0.33791524F,
      0.44070983F,  0.56261700F,  0.72295684F,  1.0F};

  // Takes the level that is nearest to each number. Those past the end of `numbers` are 0.
  static FourBitBlock Nearest(std::span<const float> numbers);

  float operator[](int64_t i) const { return scale * kLevels[codes[i / 2] >> (i % 2 * 4) & 15]; }

  float scale;                              // The greatest of the numbers' sizes.
  std::array<uint8_t, kNumbers / 2> codes;  // The earlier number is in a byte's lower half.
};

inline FourBitBlock FourBitBlock::Nearest(std::span<const float> numbers) {
  std::array<float, kNumbers> padded{};
  std::ranges::copy(numbers, padded.begin());
  float scale = 0;
  float poison = 0;  // A number that is not finite makes the whole block NaN.
  for (const float number : padded) {
    scale = std::max(scale, std::abs(number));
    poison += number * 0;
  }
  for (float& number : padded) number = scale > 0 ? number / scale : 0;
  std::array<int32_t, kNumbers> levels{};
  for (size_t level = 1; level < kLevels.size(); ++level) {
    const float border = (kLevels[level - 1] + kLevels[level]) / 2;
#pragma omp simd
    for (int i = 0; i < kNumbers; ++i) levels[i] += padded[i] > border ? 1 : 0;
  }
  FourBitBlock block{scale + poison, {}};
  for (size_t i = 0; i < block.codes.size(); ++i) {
    block.codes[i] = static_cast<uint8_t>(levels[2 * i] | levels[2 * i + 1] << 4);
  }
  return block;
}

}  // namespace lionet
