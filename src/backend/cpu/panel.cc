#include "backend/cpu/panel.h"

#include "backend/cpu/targets.h"

#include <unistd.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/panel.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = kRegisters == 32 ? 4 : 2;

// Three quarters of the registers hold sums. Each row also takes a general register.
constexpr int TileRows(int vectors) { return std::min(8, kRegisters * 3 / 4 / vectors); }

// The lookahead has its turn once in so many steps of the depth.
constexpr int64_t kStretch = 16;

// kRows x kVectors sums stay in registers for the whole depth. A step loads one row of b and
// broadcasts one element of each row of a.
template <int kRows, int kVectors>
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
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(element, row[j], sums[i][j]);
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
template <int kVectors, int kRows = TileRows(kVectors)>
HWY_NOINLINE void MultiplyRows(const PanelProduct& product, int64_t row) {
  const int pace =
      product.ahead == nullptr ? 0 : product.ahead->Pace(kStretch * kRows * kVectors * kLanes);
  for (; row + kRows <= product.rows; row += kRows) {
    MultiplyTile<kRows, kVectors>(product, row, pace);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) MultiplyRows<kVectors, (kRows > 4 ? 4 : kRows / 2)>(product, row);
  }
}

template <int kVectors = kMostVectors>
void MultiplyNarrowest(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.width <= (kVectors - 1) * kLanes) return MultiplyNarrowest<kVectors - 1>(product);
  }
  MultiplyRows<kVectors>(product, 0);
}

// Up to kLanes x kLanes. Parting the even lanes from the odd ones rotates the bits of an element's
// (row, lane) by one place, so log2(kLanes) rounds of it swap the two.
HWY_INLINE void TransposeSquare(const float* from, int64_t from_pitch, int64_t rows,
                                int64_t columns, float* to, int64_t to_pitch) {
  Vec square[kLanes];
  HWY_UNROLL(16)
  for (int i = 0; i < kLanes; ++i) {
    square[i] = i < rows ? Load(from + i * from_pitch, columns) : Splat(0);
  }
#if HWY_TARGET != HWY_SCALAR
  constexpr int kRounds = hwy::FloorLog2(kLanes);
  HWY_UNROLL(4)
  for (int round = 0; round < kRounds; ++round) {
    Vec parted[kLanes];
    HWY_UNROLL(8)
    for (int i = 0; i < kLanes; i += 2) {
      parted[i / 2] = hn::ConcatEven(kFloats, square[i + 1], square[i]);
      parted[(i + kLanes) / 2] = hn::ConcatOdd(kFloats, square[i + 1], square[i]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) square[i] = parted[i];
  }
#endif
  HWY_UNROLL(16)
  for (int j = 0; j < kLanes; ++j) {
    if (j < columns) Store(square[j], to + j * to_pitch, rows);
  }
}

}  // namespace

Target SimdTarget() {
  // Most ARM systems do not tell.
  static const int64_t cache_bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10);
  return {HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET), kLanes,
          kLanes * kMostVectors, cache_bytes / int64_t{sizeof(float)}};
}

void MultiplyPanel(const PanelProduct& product) { MultiplyNarrowest(product); }

void CopyBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch) {
  for (int64_t i = 0; i < rows; ++i, from += from_pitch, to += to_pitch) {
    ForVectors(columns,
               [&](int64_t j, int64_t n) HWY_ATTR { Store(Load(from + j, n), to + j, n); });
  }
}

void TransposeBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                    int64_t to_pitch) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const float* const corner = from + i * from_pitch + j;
      if (i + kLanes <= rows && j + kLanes <= columns) {
        TransposeSquare(corner, from_pitch, kLanes, kLanes, to + j * to_pitch + i, to_pitch);
      } else {
        TransposeSquare(corner, from_pitch, rows - i, columns - j, to + j * to_pitch + i, to_pitch);
      }
    }
  }
}

void AddTo(const float* from, int64_t count, float* to) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    Store(hn::Add(Load(to + i, n), Load(from + i, n)), to + i, n);
  });
}

void WeighRows(const float* from, const float* weights, int64_t rows, int64_t columns, float* to) {
  ForVectors(columns, [&](int64_t j, int64_t n) HWY_ATTR {
    Vec sum = Splat(0);
    for (int64_t i = 0; i < rows; ++i) {
      if (weights[i] != 0)
        sum = hn::MulAdd(Splat(weights[i]), Load(from + i * columns + j, n), sum);
    }
    Store(sum, to + j, n);
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(SimdTarget);
HWY_EXPORT(MultiplyPanel);
HWY_EXPORT(CopyBlock);
HWY_EXPORT(TransposeBlock);
HWY_EXPORT(AddTo);
HWY_EXPORT(WeighRows);

Target SimdTarget() { return HWY_DYNAMIC_DISPATCH(SimdTarget)(); }

void MultiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyPanel)(product); }

void CopyBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch) {
  HWY_DYNAMIC_DISPATCH(CopyBlock)(from, from_pitch, rows, columns, to, to_pitch);
}

void TransposeBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                    int64_t to_pitch) {
  HWY_DYNAMIC_DISPATCH(TransposeBlock)(from, from_pitch, rows, columns, to, to_pitch);
}

void AddTo(const float* from, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(AddTo)(from, count, to);
}

void WeighRows(const float* from, const float* weights, int64_t rows, int64_t columns, float* to) {
  HWY_DYNAMIC_DISPATCH(WeighRows)(from, weights, rows, columns, to);
}

}  // namespace lionet::cpu
#endif
