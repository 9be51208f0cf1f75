// Each number of b meets only a few of a, so packing b would take longer than multiplying. It is
// read where it lies, once, along its lines. A thread takes some columns of y:
//  - If b is stored as [n, k], a tile of dot products keeps its sums in registers to the end.
//  - If as [k, n], a few lines of b at a time are scaled and added to sums that wait in L1.
#include "backend/cpu/few_rows.h"

#include "backend/cpu/targets.h"

#include <algorithm>

#include "backend/cpu/blocks.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/few_rows.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

// A tile has 4, 2 or 1 rows, and so many columns, or vectors of them, as suit 16 registers.
constexpr int kTileRows = 4;
constexpr int TileWidth(int rows) { return rows == 4 ? 3 : 8 / rows; }
// The lines of b [n, k] that meet all the rows of a while they are in cache; whole tiles of any.
constexpr int64_t kDotLines = 24;
// The lines of b [k, n] that are read side by side. A core follows only so many streams.
constexpr int64_t kStreams = 16;
// The columns whose sums a thread keeps at a time.
constexpr int64_t kBlockColumns = 384;

// sums [rows, width] += a [rows, depth] b. The lines of `sums` are kBlockColumns apart.
template <typename Number>
struct Tile {
  const float* a;
  int64_t a_pitch;
  const Number* b;
  int64_t b_pitch;
  int64_t depth;
  int64_t width;
  float* sums;
};

// On kColumns columns from `column` on. Past the width, the last is done again.
template <int kRows, int kColumns, typename Number>
HWY_INLINE void AddDots(const Tile<Number>& tile, int64_t column) {
  std::array<const Number*, kColumns> lines;
  Vec sums[kRows][kColumns];
  HWY_UNROLL(8)
  for (int j = 0; j < kColumns; ++j) {
    lines[j] = tile.b + std::min(column + j, tile.width - 1) * tile.b_pitch;
    HWY_UNROLL(4)
    for (int i = 0; i < kRows; ++i) sums[i][j] = Splat(0);
  }
  const auto add = [&](int64_t at, int64_t count) HWY_ATTR __attribute__((always_inline)) {
    const auto b = Each<kColumns>([&](size_t j) HWY_ATTR { return Load(lines[j] + at, count); });
    HWY_UNROLL(4)
    for (int i = 0; i < kRows; ++i) {
      const Vec a = Load(tile.a + i * tile.a_pitch + at, count);
      HWY_UNROLL(8)
      for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::MulAdd(a, b[j], sums[i][j]);
    }
  };
  ForVectors(tile.depth, add);
  HWY_UNROLL(4)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(8)
    for (int j = 0; j < kColumns; ++j) {
      if (column + j < tile.width) tile.sums[i * kBlockColumns + column + j] += SumOf(sums[i][j]);
    }
  }
}

// On kVectors vectors of columns from `column` on, of which the last has `count` lanes.
template <int kRows, int kVectors, typename Number>
HWY_INLINE void AddLines(const Tile<Number>& tile, int64_t column, int64_t count) {
  Vecs<kVectors> sums[kRows];
  HWY_UNROLL(4)
  for (int i = 0; i < kRows; ++i) {
    sums[i] = Each<kVectors>([](size_t /*j*/) HWY_ATTR { return Splat(0); });
  }
  for (int64_t at = 0; at < tile.depth; ++at) {
    const Number* line = tile.b + at * tile.b_pitch + column;
    const auto b = Each<kVectors>([&](size_t j) HWY_ATTR {
      return Load(line + j * kLanes, j + 1 < kVectors ? kLanes : count);
    });
    HWY_UNROLL(4)
    for (int i = 0; i < kRows; ++i) {
      const Vec a = Splat(tile.a[i * tile.a_pitch + at]);
      HWY_UNROLL(8)
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(a, b[j], sums[i][j]);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(8)
    for (int j = 0; j < kVectors; ++j) {
      float* const to = tile.sums + i * kBlockColumns + column + j * kLanes;
      Store(hn::Add(Load(to), sums[i][j]), to);
    }
  }
}

// Whole tiles of rows, and then what is left.
template <bool kDots, int kRows = kTileRows, typename Number>
HWY_NOINLINE void AddRows(Tile<Number> tile, int64_t rows) {
  for (; rows >= kRows; rows -= kRows) {
    constexpr int kWidth = TileWidth(kRows);
    int64_t column = 0;
    if constexpr (kDots) {
      for (; column < tile.width; column += kWidth) AddDots<kRows, kWidth>(tile, column);
    } else {
      for (; column + kWidth * kLanes <= tile.width; column += kWidth * kLanes) {
        AddLines<kRows, kWidth>(tile, column, kLanes);
      }
      for (; column < tile.width; column += kLanes) {
        AddLines<kRows, 1>(tile, column, tile.width - column);
      }
    }
    tile.a += kRows * tile.a_pitch;
    tile.sums += kRows * kBlockColumns;
  }
  if constexpr (kRows > 1) {
    if (rows > 0) AddRows<kDots, kRows / 2>(tile, rows);
  }
}

// sums [m, columns] = a b, for one product of the batch.
template <typename Number>
void MultiplyBlock(const float* a, const Number* b, bool transpose_b, const ProductShape& shape,
                   Share columns, float* sums) {
  const auto [batch, m, n, k] = shape;
  for (int64_t i = 0; i < m; ++i) {
    std::fill_n(sums + i * kBlockColumns, RoundUp(columns.size(), kLanes), 0.0F);
  }
  if (transpose_b) {
    for (int64_t j = 0; j < columns.size(); j += kDotLines) {
      const Number* lines = b + (columns.begin + j) * k;
      const int64_t width = std::min(kDotLines, columns.size() - j);
      AddRows<true>(Tile<Number>{a, k, lines, k, k, width, sums + j}, m);
    }
    return;
  }
  for (int64_t at = 0; at < k; at += kStreams) {
    const Number* lines = b + at * n + columns.begin;
    const int64_t depth = std::min(kStreams, k - at);
    AddRows<false>(Tile<Number>{a + at, k, lines, n, depth, columns.size(), sums}, m);
  }
}

}  // namespace

Routine PlanInPlace(bool transpose_b, const ProductShape& shape, const Signature& signature,
                    Team team) {
  const bool has_addend = HasAddend(signature);
  const int64_t a_floats = IsNarrow(signature.inputs[0].dtype) ? Apart(shape.m * shape.k) : 0;
  const int64_t thread_floats = a_floats + Apart(shape.m * kBlockColumns);
  const int64_t lines = CeilDiv(shape.n, kLine);
  const int64_t cost = kLine * shape.k * (1 + shape.m / kProductsAFloat);
  const auto run = [=, types = Types(signature)](const Arguments& arguments) HWY_ATTR {
    team.For(shape.batch * lines, cost, [&](Share share) HWY_ATTR {
      const int64_t m = shape.m;
      const int64_t n = shape.n;
      const int64_t k = shape.k;
      float* const widened = Data(arguments.scratch) + share.index * thread_floats;
      float* const sums = widened + a_floats;
      for (int64_t matrix = share.begin / lines; matrix * lines < share.end; ++matrix) {
        const Numbers a = types.Input(arguments, 0) + matrix * m * k;
        if (a.narrow()) CopyNumbers(a, m * k, widened);
        const int64_t first = std::max<int64_t>(share.begin - matrix * lines, 0) * kLine;
        const int64_t end = std::min((share.end - matrix * lines) * kLine, n);
        for (Share left = {0, first, end}; left.size() > 0; left = left.From(kBlockColumns)) {
          const Share columns = left.First(kBlockColumns);
          (types.Input(arguments, 1) + matrix * k * n).Visit([&](const auto* b) HWY_ATTR {
            MultiplyBlock(a.narrow() ? widened : a.floats(), b, transpose_b, shape, columns, sums);
          });
          const int64_t start = matrix * m * n + columns.begin;
          Numbers addend = types.Input(arguments, 2);
          if (addend) addend += has_addend ? start : columns.begin;
          AddBlock(sums, kBlockColumns, m, columns.size(), addend, has_addend ? n : 0,
                   types.Output(arguments, 0) + start, n);
        }
      }
    });
  };
  return {run, team.threads() * thread_floats};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanInPlace);

std::optional<Routine> PlanFewRows(const op::MatMul& product, const ProductShape& shape,
                                   const Signature& signature, Team team) {
  const bool has_faster_multiplier =
      IsNarrow(signature.inputs[0].dtype) && Bf16Multiplier() != Multiplier::kFloats;
  const int64_t most_rows = has_faster_multiplier ? 4 : 16;
  // A dot product ends by adding up its lanes, which a short one does not pay for.
  const bool is_short = product.transpose_b && shape.k < 8 * shape.m;
  if (shape.m > 1 && (shape.m > most_rows || product.transpose_a || is_short)) return {};
  Routine routine = HWY_DYNAMIC_DISPATCH(PlanInPlace)(product.transpose_b, shape, signature, team);
  routine.implementation = SimdTarget().name + " few rows";
  return routine;
}

}  // namespace lionet::cpu
#endif
