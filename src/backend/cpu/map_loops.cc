#include "backend/cpu/map_loops.h"

#include "backend/cpu/targets.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/map_loops.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using WordVec = hn::Vec<Words>;
constexpr Words kWords;

template <Operator kOp>
HWY_INLINE Vec Apply(Vec a, Vec b, Vec c) {
  const Vec zero = Splat(0);
  const Vec one = Splat(1);
  if constexpr (kOp == Operator::kNegate) return hn::Neg(a);
  if constexpr (kOp == Operator::kAbs) return hn::Abs(a);
  if constexpr (kOp == Operator::kFloor) return hn::Floor(a);
  if constexpr (kOp == Operator::kSqrt) return Root(a);
  if constexpr (kOp == Operator::kExp) return Exp(a);
  if constexpr (kOp == Operator::kLog) return Log(a);
  if constexpr (kOp == Operator::kLog1p) return Log1p(a);
  if constexpr (kOp == Operator::kErf) return Erf(a);
  if constexpr (kOp == Operator::kCos) return hn::Cos(kFloats, a);
  if constexpr (kOp == Operator::kTanh) return Tanh(a);
  if constexpr (kOp == Operator::kSigmoid) return Quotient(one, hn::Add(one, Exp(hn::Neg(a))));
  if constexpr (kOp == Operator::kRelu) return hn::IfThenZeroElse(hn::Lt(a, zero), a);
  if constexpr (kOp == Operator::kAdd) return hn::Add(a, b);
  if constexpr (kOp == Operator::kSubtract) return hn::Sub(a, b);
  if constexpr (kOp == Operator::kMultiply) return hn::Mul(a, b);
  if constexpr (kOp == Operator::kDivide) return Quotient(a, b);
  if constexpr (kOp == Operator::kMin) return hn::IfThenElse(hn::Lt(b, a), b, a);
  if constexpr (kOp == Operator::kMax) return hn::IfThenElse(hn::Gt(b, a), b, a);
  if constexpr (kOp == Operator::kGreater) return hn::IfThenElseZero(hn::Gt(a, b), one);
  if constexpr (kOp == Operator::kEqual) return hn::IfThenElseZero(hn::Eq(a, b), one);
  if constexpr (kOp == Operator::kSelect) return hn::IfThenElse(hn::Eq(a, zero), c, b);
}

template <int kOperands, Vec (*kFunction)(Vec, Vec, Vec)>
void Loop(const Operand& first, const Operand& second, const Operand& third, float* out,
          int64_t count) {
  // Copies, which the stores cannot alias.
  const Operand a = first;
  const Operand b = kOperands > 1 ? second : a;
  const Operand c = kOperands > 2 ? third : a;
  HWY_UNROLL(2)
  for (std::ptrdiff_t i = 0; i < count; i += kLanes) {
    Store(kFunction(Load(a.data + (i & a.mask)), Load(b.data + (i & b.mask)),
                    Load(c.data + (i & c.mask))),
          out + i);
  }
}

template <Operator kOuter, Operator kInner, bool kInnerSecond>
HWY_INLINE Vec ApplyPair(Vec a, Vec b, Vec c) {
  const Vec inner = Apply<kInner>(a, b, c);
  return kInnerSecond ? Apply<kOuter>(c, inner, c) : Apply<kOuter>(inner, c, c);
}

template <Operator kOuter, bool kInnerSecond>
OperatorLoop FindPair(Operator inner) {
  using enum Operator;
  if (inner == kAdd) return Loop<3, ApplyPair<kOuter, kAdd, kInnerSecond>>;
  if (inner == kSubtract) return Loop<3, ApplyPair<kOuter, kSubtract, kInnerSecond>>;
  return inner == kMultiply ? Loop<3, ApplyPair<kOuter, kMultiply, kInnerSecond>> : nullptr;
}

template <Operator kOp = Operator::kSelect>
OperatorLoop FindLoop(Operator op) {
  if constexpr (Arity(kOp) == 0) {
    return nullptr;
  } else {
    return op == kOp ? Loop<Arity(kOp), Apply<kOp>>
                     : FindLoop<static_cast<Operator>(static_cast<int>(kOp) - 1)>(op);
  }
}

// Cuts the positions [start, start + count) into runs along the last axis, and calls
// `body(positions done, offset, length)` for each. Runs can be very short, so it divides only where
// the last axis but one wraps round.
template <typename Body>
HWY_INLINE void ForRuns(const Axes& walk, int64_t start, int64_t count, const Body& body) {
  const Axis columns = walk.back();
  const Axis rows = walk.size() > 1 ? walk[walk.size() - 2] : Axis{};
  for (int64_t done = 0; done < count;) {
    int64_t column = (start + done) % columns.size;
    int64_t offset = OffsetAt(walk, start + done - column);
    for (int64_t row = (start + done) / columns.size % rows.size; row < rows.size && done < count;
         ++row, offset += rows.stride, column = 0) {
      const int64_t length = std::min(columns.size - column, count - done);
      body(done, offset + column * columns.stride, length);
      done += length;
    }
  }
}

// out[i] = first + the walk's offset at start + i, modulo 2^32, as bits.
void Number(const Axes& walk, uint32_t first, int64_t start, int64_t count, float* out) {
  const auto stride = static_cast<uint32_t>(walk.back().stride);
  const WordVec ramp = hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, stride));
  ForRuns(walk, start, count, [&](int64_t done, int64_t offset, int64_t length) HWY_ATTR {
    for (int64_t i = 0; i < length; i += kLanes) {
      const WordVec base = hn::Set(kWords, static_cast<uint32_t>(first + offset + i * stride));
      Store(hn::BitCast(kFloats, hn::Add(base, ramp)), out + done + i);
    }
  });
}

template <int... kRotations>
HWY_INLINE void MixRounds(WordVec& x0, WordVec& x1) {
  ((x0 = hn::Add(x0, x1), x1 = hn::Xor(hn::RotateRight<32 - kRotations>(x1), x0)), ...);
}

// The first word of lionet::Threefry, in each lane.
HWY_INLINE WordVec Threefry(uint32_t k0, uint32_t k1, WordVec x0, WordVec x1) {
  const std::array<uint32_t, 3> keys = {k0, k1, k0 ^ k1 ^ 0x1BD11BDA};
  x0 = hn::Add(x0, hn::Set(kWords, k0));
  x1 = hn::Add(x1, hn::Set(kWords, k1));
  HWY_UNROLL(5)
  for (uint32_t group = 0; group < 5; ++group) {
    if (group % 2 == 0) {
      MixRounds<13, 15, 26, 6>(x0, x1);
    } else {
      MixRounds<17, 29, 16, 24>(x0, x1);
    }
    x0 = hn::Add(x0, hn::Set(kWords, keys[(group + 1) % 3]));
    x1 = hn::Add(x1, hn::Set(kWords, keys[(group + 2) % 3] + group + 1));
  }
  return x0;
}

}  // namespace

OperatorLoop LoopOf(Operator op) { return FindLoop(op); }

OperatorLoop LoopOfPair(Operator outer, Operator inner, bool inner_second) {
  using enum Operator;
  if (outer == kAdd) return FindPair<kAdd, false>(inner);
  if (outer == kMultiply) return FindPair<kMultiply, false>(inner);
  if (outer != kSubtract) return nullptr;
  return inner_second ? FindPair<kSubtract, true>(inner) : FindPair<kSubtract, false>(inner);
}

// Each run overwrites what the one before it wrote past its end.
void Spread(const Axes& walk, const void* data, DType dtype, int64_t start, int64_t count,
            float* out) {
  if (walk.back().stride == 0) {
    ForRuns(walk, start, count, [&](int64_t done, int64_t offset, int64_t length) HWY_ATTR {
      uint32_t bits = 0;
      std::memcpy(&bits, static_cast<const uint32_t*>(data) + offset, sizeof(bits));
      const Vec value = hn::BitCast(kFloats, hn::Set(kWords, bits));
      for (int64_t i = 0; i < length; i += kLanes) Store(value, out + done + i);
    });
  } else {
    ForRuns(walk, start, count, [&](int64_t done, int64_t offset, int64_t length) HWY_ATTR {
      const float* from = static_cast<const float*>(data) + offset;
      for (int64_t i = 0; i < length; i += kLanes)
        Store(Load(from + i, length - i), out + done + i);
    });
  }
  if (dtype != DType::kInt32) return;
  for (int64_t i = 0; i < count; i += kLanes) {
    Store(hn::ConvertTo(kFloats, hn::BitCast(kInts, Load(out + i))), out + i);
  }
}

void DrawUniform(const Draw& draw, const DrawWalks& walks, const uint32_t* counter, int64_t start,
                 int64_t count, float* spare, float* out) {
  Number(walks.elements, draw.element_offset, start, count, out);
  Number(walks.samples, counter[2] + draw.sample_offset, start, count, spare);
  const uint32_t k0 = counter[0] ^ static_cast<uint32_t>(draw.stream);
  const uint32_t k1 = counter[1] ^ static_cast<uint32_t>(draw.stream >> 32);
  for (int64_t i = 0; i < count; i += kLanes) {
    const WordVec bits =
        Threefry(k0, k1, hn::BitCast(kWords, Load(out + i)), hn::BitCast(kWords, Load(spare + i)));
    const Vec top = hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<8>(bits)));
    Store(hn::Mul(top, Splat(0x1p-24F)), out + i);
  }
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(LoopOf);
HWY_EXPORT(LoopOfPair);
HWY_EXPORT(Spread);
HWY_EXPORT(DrawUniform);

OperatorLoop LoopOf(Operator op) { return HWY_DYNAMIC_DISPATCH(LoopOf)(op); }

OperatorLoop LoopOfPair(Operator outer, Operator inner, bool inner_second) {
  return HWY_DYNAMIC_DISPATCH(LoopOfPair)(outer, inner, inner_second);
}

void Spread(const Axes& walk, const void* data, DType dtype, int64_t start, int64_t count,
            float* out) {
  HWY_DYNAMIC_DISPATCH(Spread)(walk, data, dtype, start, count, out);
}

void DrawUniform(const Draw& draw, const DrawWalks& walks, const uint32_t* counter, int64_t start,
                 int64_t count, float* spare, float* out) {
  HWY_DYNAMIC_DISPATCH(DrawUniform)(draw, walks, counter, start, count, spare, out);
}

}  // namespace lionet::cpu
#endif
