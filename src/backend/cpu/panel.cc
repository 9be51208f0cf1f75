#include "backend/cpu/panel.h"

#include "backend/cpu/targets.h"

#include <unistd.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/panel.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
// This only allows the intrinsic below: GCC makes no such instruction of its own accord.
#if HWY_TARGET == HWY_AVX3 && !defined(__clang__)
#pragma GCC target("avx512bf16")
#endif
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = kRegisters == 32 ? 4 : 2;

// Three quarters of the registers hold sums. Each row also takes a general register.
constexpr int TileRows(int vectors) { return std::min(8, kRegisters * 3 / 4 / vectors); }

// The lookahead has its turn once in so many steps of the depth.
constexpr int64_t kStretch = 16;

// sum + a b or, if a and b are pairs, plus the products of both halves. Highway lacks that one.
// Clang cannot add to Highway's target, and GCC spills the sums of an asm.
template <bool kPairs>
HWY_INLINE Vec AddProduct(Vec a, Vec b, Vec sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kPairs) {
#if defined(__clang__)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    return {_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(a.raw),
                             reinterpret_cast<__m512bh>(b.raw))};
#endif
  }
#endif
  return hn::MulAdd(a, b, sum);
}

// kRows x kVectors sums stay in registers for the whole depth. A step loads one row of b and
// broadcasts one element of each row of a.
template <bool kPairs, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const PanelProduct& product, int64_t first_row, int pace) {
  std::array<const float*, kRows> a;
  Vec sums[kRows][kVectors];
  float* const c = product.c.data + product.c.columns[0];
  const std::ptrdiff_t* const c_rows = product.c.rows + first_row;
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    a[i] = product.a.data + product.a.rows[first_row + i];
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = Splat(0);
    }
  }

  const float* b = product.b;
  const int64_t b_pitch = product.b_pitch;
  const std::ptrdiff_t* column = product.a.columns;
  const std::ptrdiff_t* const end = column + product.depth;
  do {
    const std::ptrdiff_t* pause = end;
    if (pace > 0) {
      product.ahead->Fetch(pace);
      pause = column + std::min<std::ptrdiff_t>(kStretch, end - column);
    }
    do {
      Vec row[kVectors];
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors; ++j) row[j] = Load(b + j * kLanes);
      HWY_UNROLL(8)
      for (int i = 0; i < kRows; ++i) {
        const Vec element = Splat(a[i][*column]);
        HWY_UNROLL(4)
        for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = AddProduct<kPairs>(element, row[j], sums[i][j]);
        }
      }
      b += b_pitch;
    } while (++column != pause);
  } while (column != end);

  const int64_t last_lanes = product.width - (kVectors - 1) * kLanes;
  const bool accumulate = product.accumulate;
  const float* const bias = product.bias;
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) {
    float* const to = c + c_rows[i];
    const float* const addend = accumulate ? to : bias;
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) {
      const int64_t n = j + 1 < kVectors ? kLanes : last_lanes;
      const Vec sum = sums[i][j];
      Store(addend == nullptr ? sum : hn::Add(sum, Load(addend + j * kLanes, n)), to + j * kLanes,
            n);
    }
  }
}

// Whole tiles from `row` on, then what is left in tiles of 4, 2 and 1 rows.
template <bool kPairs, int kVectors, int kRows = TileRows(kVectors)>
HWY_NOINLINE void MultiplyRows(const PanelProduct& product, int64_t row) {
  const int pace =
      product.ahead == nullptr ? 0 : product.ahead->Pace(kStretch * kRows * kVectors * kLanes);
  for (; row + kRows <= product.rows; row += kRows) {
    MultiplyTile<kPairs, kRows, kVectors>(product, row, pace);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows)
      MultiplyRows<kPairs, kVectors, (kRows > 4 ? 4 : kRows / 2)>(product, row);
  }
}

template <bool kPairs, int kVectors = kMostVectors>
void MultiplyNarrowest(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.width <= (kVectors - 1) * kLanes)
      return MultiplyNarrowest<kPairs, kVectors - 1>(product);
  }
  MultiplyRows<kPairs, kVectors>(product, 0);
}

}  // namespace

Target SimdTarget() {
  // Most ARM systems do not tell.
  static const int64_t cache_bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10);
  return {HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET), kLanes,
          kLanes * kMostVectors, cache_bytes / int64_t{sizeof(float)}};
}

void MultiplyPanel(const PanelProduct& product) {
#if HWY_TARGET == HWY_AVX3
  if (product.pairs) return MultiplyNarrowest<true>(product);
#endif
  MultiplyNarrowest<false>(product);
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(SimdTarget);
HWY_EXPORT(MultiplyPanel);

Target SimdTarget() { return HWY_DYNAMIC_DISPATCH(SimdTarget)(); }

void MultiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyPanel)(product); }

}  // namespace lionet::cpu
#endif
