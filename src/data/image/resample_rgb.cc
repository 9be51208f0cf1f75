// Highway compiles this file once for each instruction set. All sums are whole numbers, so each
// gives the pixels of resample.cc.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "data/image/resample.h"

// Left are AVX2, NEON and the compiler's baseline. SVE's vectors cannot be elements of arrays.
#define HWY_DISABLED_TARGETS                                                                 \
  ((HWY_AVX2 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | \
   HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/image/resample_rgb.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lionet::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Between the two passes a pixel is four bytes, of which the last is idle.
constexpr size_t kPixelBytes = 4;
constexpr size_t kRowsAtOnce = 4;

// A filter whose outputs all have as many taps, so that no branch depends on the pixel.
struct EvenFilter {
  explicit EvenFilter(const Filter& filter) {
    for (const Taps& one : filter) taps = std::max(taps, one.weights.size());
    weights.resize(filter.size() * taps);
    for (const Taps& one : filter) {
      std::ranges::copy(one.weights, &weights[firsts.size() * taps]);
      firsts.push_back(one.first);
    }
  }

  size_t taps = 0;
  std::vector<size_t> firsts;
  std::vector<int32_t> weights;
};

// kRowsAtOnce rows [inputs, 3], `stride` bytes apart -> [kRowsAtOnce, outputs, 4]. A vector holds
// the colours of one pixel.
void FilterAcross(const uint8_t* rows, size_t stride, const EvenFilter& filter, uint8_t* out) {
  constexpr hn::CappedTag<int32_t, kPixelBytes> kSums;
  constexpr hn::Rebind<uint8_t, decltype(kSums)> kBytes;
  const size_t outputs = filter.firsts.size();
  const size_t taps = filter.taps;
  const size_t* firsts = filter.firsts.data();
  const int32_t* weights = filter.weights.data();
  for (size_t x = 0; x < outputs; ++x, weights += taps) {
    for (size_t colour = 0; colour < 3; colour += hn::Lanes(kSums)) {
      const auto half = hn::Set(kSums, kHalfTap);
      std::array<hn::Vec<decltype(kSums)>, kRowsAtOnce> sums = {half, half, half, half};
      const uint8_t* pixel = rows + 3 * firsts[x] + colour;
      for (size_t tap = 0; tap < taps; ++tap, pixel += 3) {
        const auto weight = hn::Set(kSums, weights[tap]);
#pragma GCC unroll 4
        for (size_t row = 0; row < kRowsAtOnce; ++row) {
          sums[row] += weight * hn::PromoteTo(kSums, hn::LoadU(kBytes, pixel + row * stride));
        }
      }
#pragma GCC unroll 4
      for (size_t row = 0; row < kRowsAtOnce; ++row) {
        hn::StoreU(hn::DemoteTo(kBytes, hn::ShiftRight<kTapFractionBits>(sums[row])), kBytes,
                   out + (row * outputs + x) * kPixelBytes + colour);
      }
    }
  }
}

// One vector of pixels from each of the rows, which are `stride` pixels apart -> a vector in each
// of three planes. A lane holds a whole pixel, whose lowest byte is red.
template <typename Tag>
HWY_INLINE void FilterDown(Tag tag, const int32_t* pixels, size_t stride,
                           std::span<const int32_t> weights, float* out, size_t plane) {
  constexpr hn::Rebind<float, Tag> kFloats;
  const auto white = hn::Set(tag, 255);
  const auto half = hn::Set(tag, kHalfTap);
  std::array<hn::Vec<Tag>, 3> sums = {half, half, half};
  for (const int32_t tap : weights) {
    const auto weight = hn::Set(tag, tap);
    const auto row = hn::LoadU(tag, pixels);
    sums[0] += weight * (row & white);
    sums[1] += weight * (hn::ShiftRight<8>(row) & white);
    sums[2] += weight * (hn::ShiftRight<16>(row) & white);
    pixels += stride;
  }
#pragma GCC unroll 3
  for (size_t colour = 0; colour < 3; ++colour) {
    const auto sum = hn::ShiftRight<kTapFractionBits>(sums[colour]);
    hn::StoreU(hn::ConvertTo(kFloats, hn::Min(hn::Max(sum, hn::Zero(tag)), white)), kFloats,
               out + colour * plane);
  }
}

}  // namespace

void ResampleRgbSimd(const uint8_t* pixels, size_t width, const Filter& across, const Filter& down,
                     float* values) {
  const EvenFilter even(across);
  const size_t outputs = across.size();
  const size_t top = down.front().first;
  const size_t rows = down.back().first + down.back().weights.size() - top;
  const auto narrowed = std::make_unique_for_overwrite<int32_t[]>((rows + kRowsAtOnce) * outputs);
  // The rows are copied, as the even taps and the fourth byte reach past their ends.
  const size_t stride = 3 * (width + even.taps) + 1;
  std::vector<uint8_t> block(kRowsAtOnce * stride);
  for (size_t y = 0; y < rows; y += kRowsAtOnce) {
    for (size_t row = 0; row < std::min(kRowsAtOnce, rows - y); ++row) {
      std::memcpy(&block[row * stride], pixels + (top + y + row) * 3 * width, 3 * width);
    }
    FilterAcross(block.data(), stride, even, reinterpret_cast<uint8_t*>(&narrowed[y * outputs]));
  }
  constexpr hn::ScalableTag<int32_t> kWide;
  constexpr hn::CappedTag<int32_t, 1> kSingle;
  const size_t plane = down.size() * outputs;
  for (const Taps& taps : down) {
    const int32_t* first = &narrowed[(taps.first - top) * outputs];
    size_t x = 0;
    for (; x + hn::Lanes(kWide) <= outputs; x += hn::Lanes(kWide))
      FilterDown(kWide, first + x, outputs, taps.weights, values + x, plane);
    for (; x < outputs; ++x)
      FilterDown(kSingle, first + x, outputs, taps.weights, values + x, plane);
    values += outputs;
  }
}

}  // namespace lionet::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet {

HWY_EXPORT(ResampleRgbSimd);

void ResampleRgb(const uint8_t* pixels, size_t width, const Filter& across, const Filter& down,
                 float* values) {
  HWY_DYNAMIC_DISPATCH(ResampleRgbSimd)(pixels, width, across, down, values);
}

}  // namespace lionet
#endif
