#include "backend/cpu/winograd_transforms.h"

#include "backend/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTile = kWinogradTile;

// The matrices evaluate and interpolate polynomials at these points and at infinity. Points near 1
// in size round less than the usual 0, 1, -1, 2, -2, and these are exact in binary.
constexpr std::array<double, kTile - 1> kPoints = {0, 0.625, -0.625, 1.5, -1.5};

// A matrix of six rows.
struct Coefficients {
  int columns = kTile;
  std::array<std::array<double, kTile>, kTile> at = {};
};

// B': row i is the polynomial whose roots are the finite points other than i.
constexpr Coefficients InputMatrix() {
  Coefficients matrix;
  for (int i = 0; i < kTile; ++i) {
    auto& row = matrix.at[i];
    row[0] = 1;
    for (int root = 0; root < kTile - 1; ++root) {
      for (int k = kTile - 1; k >= 0 && root != i; --k) {
        row[k] = (k > 0 ? row[k - 1] : 0) - kPoints[root] * row[k];
      }
    }
  }
  return matrix;
}

// A: row i holds the powers of point i. G: those, over the product of its distances to the others.
constexpr Coefficients PowerMatrix(int columns, bool divided) {
  Coefficients matrix{columns};
  for (int i = 0; i < kTile - 1; ++i) {
    double power = 1;
    for (const double other : kPoints) {
      if (divided && other != kPoints[i]) power /= kPoints[i] - other;
    }
    for (int k = 0; k < columns; ++k, power *= kPoints[i]) matrix.at[i][k] = power;
  }
  matrix.at[kTile - 1][columns - 1] = 1;
  return matrix;
}

constexpr Coefficients kInput = InputMatrix();
template <int kFilterSize>
constexpr Coefficients kFilter = PowerMatrix(kFilterSize, true);
template <int kFilterSize>
constexpr Coefficients kOutput = PowerMatrix(kTile + 1 - kFilterSize, false);

// T is the matrix or, when leaving, its transpose.
template <const Coefficients& kMatrix, bool kLeaves>
struct Sandwich {
  static constexpr int kIn = kLeaves ? kTile : kMatrix.columns;
  static constexpr int kOut = kLeaves ? kMatrix.columns : kTile;
  static constexpr bool kOverlaps = kOut == kTile;
  using Line = Vec[kIn];

  // Row i of T times a line. Once unrolled, the coefficients are constants and the zeros are gone.
  static HWY_INLINE Vec Dot(int i, const Line& line) {
    Vec sum = Splat(0);
    bool empty = true;
    HWY_UNROLL(6)
    for (int k = kIn - 1; k >= 0; --k) {
      const auto factor = static_cast<float>(kLeaves ? kMatrix.at[k][i] : kMatrix.at[i][k]);
      if (factor == 0) continue;
      if (empty) {
        sum = factor == 1 ? line[k] : hn::Mul(Splat(factor), line[k]);
      } else {
        sum = factor == 1 ? hn::Add(sum, line[k]) : hn::MulAdd(Splat(factor), line[k], sum);
      }
      empty = false;
    }
    return sum;
  }

  static void Apply(const Cells<const float>& source, const Cells<float>& target, int64_t channels,
                    const float* bias) {
    const Cells<const float> from = source;  // Copies, which the stores cannot alias.
    const Cells<float> to = target;
    ForVectors(
        channels, [&](int64_t c, int64_t n) HWY_ATTR __attribute__((always_inline)) {
          Line half[kOut];  // The transpose of from T'.
          for (int i = 0; i < kIn; ++i) {
            const uint32_t present = (from.rows >> i & 1) != 0 ? from.columns : 0;
            const int64_t start = from.origin + i * from.row_pitch + c;
            Line line;
            HWY_UNROLL(6)
            for (int j = 0; j < kIn; ++j) {
              line[j] = kLeaves || (present >> j & 1) != 0
                            ? Load(from.data + (start + j * from.column_pitch), n)
                            : Splat(0);
            }
            HWY_UNROLL(6)
            for (int j = 0; j < kOut; ++j) half[j][i] = Dot(j, line);
          }
          const Vec offset = bias == nullptr ? Splat(0) : Load(bias + c, n);
          for (int j = 0; j < kOut; ++j) {
            const uint32_t present = (to.columns >> j & 1) != 0 ? to.rows : 0;
            const int64_t start = to.origin + j * to.column_pitch + c;
            const Line& line = half[j];
            HWY_UNROLL(6)
            for (int i = 0; i < kOut; ++i) {
              if (kLeaves && (present >> i & 1) == 0) continue;
              float* cell = to.data + (start + i * to.row_pitch);
              const Vec value = Dot(i, line);
              Store(kLeaves ? hn::Add(value, kOverlaps ? Load(cell, n) : offset) : value, cell, n);
            }
          }
        });
  }
};

template <const Coefficients& kMatrix>
constexpr TransformPair kPair = {Sandwich<kMatrix, false>::Apply, Sandwich<kMatrix, true>::Apply};

}  // namespace

WinogradTransforms TransformsFor(int64_t filter_size) {
  if (filter_size == 3) return {kPair<kInput>, kPair<kFilter<3>>, kPair<kOutput<3>>};
  return {kPair<kInput>, kPair<kFilter<5>>, kPair<kOutput<5>>};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(TransformsFor);

WinogradTransforms TransformsFor(int64_t filter_size) {
  return HWY_DYNAMIC_DISPATCH(TransformsFor)(filter_size);
}

}  // namespace lionet::cpu
#endif
