#include "backend/cpu/blocks.h"

#include "backend/cpu/targets.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/blocks.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

template <typename From, typename To>
HWY_INLINE void CopyRows(const From* from, int64_t from_pitch, int64_t rows, int64_t columns,
                         To* to, int64_t to_pitch) {
  for (int64_t i = 0; i < rows; ++i, from += from_pitch, to += to_pitch) {
    ForVectors(columns,
               [&](int64_t j, int64_t n) HWY_ATTR { Store(Load(from + j, n), to + j, n); });
  }
}

// Up to kLanes x kLanes. Parting the even lanes from the odd ones rotates the bits of an element's
// (row, lane) by one place, so log2(kLanes) rounds of it swap the two.
template <typename Pointer>
HWY_INLINE void TransposeSquare(Pointer from, int64_t from_pitch, int64_t rows, int64_t columns,
                                Pointer to, int64_t to_pitch) {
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

template <typename Pointer>
HWY_NOINLINE void TransposeSquares(Pointer from, int64_t from_pitch, int64_t rows, int64_t columns,
                                   Pointer to, int64_t to_pitch) {
  for (int64_t i = 0; i < rows; i += kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const Pointer source = from + (i * from_pitch + j);
      const Pointer target = to + (j * to_pitch + i);
      if (i + kLanes <= rows && j + kLanes <= columns) {
        TransposeSquare(source, from_pitch, kLanes, kLanes, target, to_pitch);
      } else {
        TransposeSquare(source, from_pitch, rows - i, columns - j, target, to_pitch);
      }
    }
  }
}

// A square would be mostly empty. The inner loop runs along the long side.
template <typename Number>
HWY_INLINE void TransposeThin(const Number* from, int64_t from_pitch, int64_t rows, int64_t columns,
                              Number* to, int64_t to_pitch) {
  const bool is_wide = columns > rows;
  const int64_t length = std::max(rows, columns);
  const int64_t from_step = is_wide ? 1 : from_pitch;
  const int64_t to_step = is_wide ? to_pitch : 1;
  for (int64_t line = 0; line < std::min(rows, columns); ++line) {
    const Number* source = from + line * (is_wide ? from_pitch : 1);
    Number* target = to + line * (is_wide ? 1 : to_pitch);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < length; ++i) {
      std::memcpy(target + i * to_step, source + i * from_step, sizeof(Number));
    }
  }
}

}  // namespace

void CopyBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
               int64_t to_pitch) {
  if (!to.narrow()) {
    from.Visit([&](const auto* source) HWY_ATTR {
      CopyRows(source, from_pitch, rows, columns, to.floats(), to_pitch);
    });
  } else if (!from.narrow()) {
    CopyRows(from.floats(), from_pitch, rows, columns, to.halves(), to_pitch);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      CopyHalves(from.halves() + i * from_pitch, columns, to.halves() + i * to_pitch);
    }
  }
}

void TransposeBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
                    int64_t to_pitch) {
  const bool is_thin = std::min(rows, columns) < std::min<int64_t>(kLanes / 2, 4);
  if (is_thin && from.narrow() && to.narrow()) {
    TransposeThin(from.halves(), from_pitch, rows, columns, to.halves(), to_pitch);
  } else if (is_thin && !from.narrow() && !to.narrow()) {
    TransposeThin(from.floats(), from_pitch, rows, columns, to.floats(), to_pitch);
  } else if (from.narrow() || to.narrow()) {
    TransposeSquares(from, from_pitch, rows, columns, to, to_pitch);
  } else {
    TransposeSquares(from.floats(), from_pitch, rows, columns, to.floats(), to_pitch);
  }
}

void PairRows(const Bfloat16* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
              int64_t to_pitch, int64_t words) {
  for (int64_t i = 0; i < 2 * words; i += 2, to += to_pitch) {
    ForVectors(columns, [&](int64_t j, int64_t n) HWY_ATTR {
      const auto row = [&](int64_t index) HWY_ATTR {
        return index < rows ? LoadBits(from + index * from_pitch + j, n) : hn::Zero(kWords);
      };
      Store(hn::BitCast(kFloats, hn::Or(row(i), hn::ShiftLeft<16>(row(i + 1)))), to + j);
    });
  }
}

void AddBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers addend,
              int64_t addend_pitch, Numbers to, int64_t to_pitch) {
  if (!addend) return HWY_NAMESPACE::CopyBlock(from, from_pitch, rows, columns, to, to_pitch);
  addend.Visit([&](const auto* terms) HWY_ATTR {
    to.Visit([&](auto* sums) HWY_ATTR {
      for (int64_t i = 0; i < rows; ++i) {
        const float* left = from + i * from_pitch;
        const auto* right = terms + i * addend_pitch;
        auto* row = sums + i * to_pitch;
        ForVectors(columns, [=](int64_t j, int64_t n) HWY_ATTR {
          Store(hn::Add(Load(left + j, n), Load(right + j, n)), row + j, n);
        });
      }
    });
  });
}

void AddTo(Numbers from, int64_t count, float* to) {
  from.Visit([=](const auto* terms) HWY_ATTR {
    ForVectors(count, [=](int64_t i, int64_t n) HWY_ATTR {
      Store(hn::Add(Load(to + i, n), Load(terms + i, n)), to + i, n);
    });
  });
}

void WeighRows(Numbers from, const int32_t* firsts, const float* weights, int64_t taps,
               int64_t rows, int64_t columns, Numbers to) {
  from.Visit([&](const auto* source) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i) {
      const float* own = weights + i * taps;
      const int64_t first = firsts[i];
      ForVectors(columns, [=, row = to + i * columns](int64_t j, int64_t n) HWY_ATTR {
        Vec sum = Splat(0);
        for (int64_t t = 0; t < taps; ++t) {
          if (own[t] == 0) continue;
          sum = hn::MulAdd(Splat(own[t]), Load(source + (first + t) * columns + j, n), sum);
        }
        Store(sum, row + j, n);
      });
    }
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(CopyBlock);
HWY_EXPORT(TransposeBlock);
HWY_EXPORT(PairRows);
HWY_EXPORT(AddBlock);
HWY_EXPORT(AddTo);
HWY_EXPORT(WeighRows);

void CopyBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
               int64_t to_pitch) {
  HWY_DYNAMIC_DISPATCH(CopyBlock)(from, from_pitch, rows, columns, to, to_pitch);
}

void TransposeBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
                    int64_t to_pitch) {
  HWY_DYNAMIC_DISPATCH(TransposeBlock)(from, from_pitch, rows, columns, to, to_pitch);
}

void PairRows(const Bfloat16* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
              int64_t to_pitch, int64_t words) {
  HWY_DYNAMIC_DISPATCH(PairRows)(from, from_pitch, rows, columns, to, to_pitch, words);
}

void AddBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers addend,
              int64_t addend_pitch, Numbers to, int64_t to_pitch) {
  HWY_DYNAMIC_DISPATCH(AddBlock)
  (from, from_pitch, rows, columns, addend, addend_pitch, to, to_pitch);
}

void AddTo(Numbers from, int64_t count, float* to) { HWY_DYNAMIC_DISPATCH(AddTo)(from, count, to); }

void WeighRows(Numbers from, const int32_t* firsts, const float* weights, int64_t taps,
               int64_t rows, int64_t columns, Numbers to) {
  HWY_DYNAMIC_DISPATCH(WeighRows)(from, firsts, weights, taps, rows, columns, to);
}

}  // namespace lionet::cpu
#endif
