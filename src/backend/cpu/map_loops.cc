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

template <Operator kOp>
HWY_INLINE Vec Apply(Vec a, Vec b, Vec c) {
  const Vec zero = Splat(0);
  const Vec one = Splat(1);
  if constexpr (kOp == Operator::kNegate) return hn::Neg(a);
  if constexpr (kOp == Operator::kAbs) return hn::Abs(a);
  if constexpr (kOp == Operator::kFloor) return hn::Floor(a);
  if constexpr (kOp == Operator::kTruncate) {
    const Vec above = hn::IfThenElse(hn::Gt(a, Splat(kLeastInteger)), a, Splat(kLeastInteger));
    return hn::ConvertTo(kFloats, hn::ConvertTo(kInts, hn::Min(above, Splat(kGreatestInteger))));
  }
  if constexpr (kOp == Operator::kSqrt) return Root(a);
  if constexpr (kOp == Operator::kLog) return Log(a);
  if constexpr (kOp == Operator::kLog1p) return Log1p(a);
  if constexpr (kOp == Operator::kCos) return hn::Cos(kFloats, a);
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

constexpr int kHeld = kRegisters / 2;
using Accumulator = Vec[kHeld];

// x = function(x, its offset), for each vector.
template <typename Function>
HWY_INLINE void Change(Accumulator& x, const Function& function) {
  HWY_UNROLL(16)
  for (int i = 0; i < kHeld; ++i) x[i] = function(x[i], i * kLanes);
}

template <Operator kOp, bool kSecond = false>
HWY_INLINE void Combine(Accumulator& x, const float* a, const float* b) {
  Change(x, [=](Vec held, int64_t i) HWY_ATTR {
    const Vec other = Arity(kOp) > 1 ? Load(a + i) : held;
    const Vec third = Arity(kOp) > 2 ? Load(b + i) : held;
    return kSecond ? Apply<kOp>(other, held, third) : Apply<kOp>(held, other, third);
  });
}

template <Operator kOp>
HWY_INLINE Vecs<> ApplyCostly(const Vecs<>& a) {
  if constexpr (kOp == Operator::kExp) {
    return Exp(a);
  } else if constexpr (kOp == Operator::kErf) {
    return Erf(a);
  } else if constexpr (kOp == Operator::kTanh) {
    return Tanh(a);
  } else if constexpr (kOp == Operator::kSigmoid) {
    return Sigmoid(a);
  } else {
    return Each([&](size_t i) HWY_ATTR { return Apply<kOp>(a[i], a[i], a[i]); });
  }
}

// On as many floats as the accumulator has.
template <Operator kOp = Operator::kSigmoid>
HWY_NOINLINE void ApplyApart(Operator op, const float* from, float* to) {
  constexpr auto kBefore = static_cast<Operator>(static_cast<int>(kOp) - 1);
  if constexpr (IsCostly(kBefore)) {
    if (op != kOp) return ApplyApart<kBefore>(op, from, to);
  }
  for (size_t first = 0; first < kHeld; first += kAbreast) {
    const Vecs<> y = ApplyCostly<kOp>(
        Each([=](size_t i) HWY_ATTR { return Load(from + (first + i) * kLanes); }));
    HWY_UNROLL(4)
    for (size_t i = 0; i < kAbreast; ++i) Store(y[i], to + (first + i) * kLanes);
  }
}

constexpr int Key(Form form, Operator op = Operator::kLoad) {
  return static_cast<int>(op) * 8 + static_cast<int>(form);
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

void RunOrders(std::span<const Order> orders, float* const* places, int64_t count) {
  using enum Form;
  using enum Operator;
  const auto nothing = [](Vec /*held*/, int64_t /*i*/) HWY_ATTR { return Splat(0); };
  Accumulator x;
  HWY_UNROLL(16)
  for (Vec& vector : x) vector = Splat(0);
  for (int64_t start = 0; start < count; start += kHeld * kLanes) {
    const auto halves = [=](int place) {
      return reinterpret_cast<Bfloat16*>(places[place]) + start;
    };
    for (const Order& order : orders) {
      float* const a = places[order.a] + start;
      float* const b = places[order.b] + start;
      // clang-format off
      switch (Key(order.form, order.op)) {
        case Key(kRead):
          Change(x, [a](Vec /*held*/, int64_t i) HWY_ATTR { return Load(a + i); });
          break;
        case Key(kWrite):
          Change(x, [a](Vec held, int64_t i) HWY_ATTR {
            Store(held, a + i);
            return held;
          });
          break;
        case Key(kAddTo):
          Change(x, [a](Vec held, int64_t i) HWY_ATTR {
            Store(hn::Add(held, Load(a + i)), a + i);
            return held;
          });
          break;
        case Key(kWiden):
          Change(x, [a = halves(order.a)](Vec /*held*/, int64_t i) HWY_ATTR { return Load(a + i); });
          break;
        case Key(kNarrow):
          Change(x, [a = halves(order.a)](Vec held, int64_t i) HWY_ATTR {
            Store(held, a + i);
            return held;
          });
          break;
        case Key(kFirst, kNegate):    Combine<kNegate>(x, a, b); break;
        case Key(kFirst, kAbs):       Combine<kAbs>(x, a, b); break;
        case Key(kFirst, kRelu):      Combine<kRelu>(x, a, b); break;
        case Key(kFirst, kAdd):       Combine<kAdd>(x, a, b); break;
        case Key(kFirst, kMultiply):  Combine<kMultiply>(x, a, b); break;
        case Key(kFirst, kEqual):     Combine<kEqual>(x, a, b); break;
        case Key(kFirst, kSubtract):  Combine<kSubtract>(x, a, b); break;
        case Key(kSecond, kSubtract): Combine<kSubtract, true>(x, a, b); break;
        case Key(kFirst, kDivide):    Combine<kDivide>(x, a, b); break;
        case Key(kSecond, kDivide):   Combine<kDivide, true>(x, a, b); break;
        case Key(kFirst, kMin):       Combine<kMin>(x, a, b); break;
        case Key(kSecond, kMin):      Combine<kMin, true>(x, a, b); break;
        case Key(kFirst, kMax):       Combine<kMax>(x, a, b); break;
        case Key(kSecond, kMax):      Combine<kMax, true>(x, a, b); break;
        case Key(kFirst, kGreater):   Combine<kGreater>(x, a, b); break;
        case Key(kSecond, kGreater):  Combine<kGreater, true>(x, a, b); break;
        case Key(kFirst, kSelect):    Combine<kSelect>(x, a, b); break;
        case Key(kSecond, kSelect):   Combine<kSelect, true>(x, a, b); break;
        default:
          ApplyApart(order.op, a, b);
          Change(x, nothing);  // Or it would be saved across the call.
      }
      // clang-format on
    }
  }
}

// Each run overwrites what the one before it wrote past its end.
void Spread(const Axes& walk, Numbers data, DType dtype, int64_t start, int64_t count, float* out) {
  if (walk.back().stride == 0) {
    ForRuns(walk, start, count, [&](int64_t done, int64_t offset, int64_t length) HWY_ATTR {
      uint32_t bits = 0;
      if (data.narrow()) {
        bits = uint32_t{data.halves()[offset].bits} << 16;
      } else {
        std::memcpy(&bits, (data + offset).data(), sizeof(bits));
      }
      const Vec value = hn::BitCast(kFloats, hn::Set(kWords, bits));
      for (int64_t i = 0; i < length; i += kLanes) Store(value, out + done + i);
    });
  } else {
    ForRuns(walk, start, count, [&](int64_t done, int64_t offset, int64_t length) HWY_ATTR {
      const Numbers from = data + offset;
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

HWY_EXPORT(RunOrders);
HWY_EXPORT(Spread);
HWY_EXPORT(DrawUniform);

void RunOrders(std::span<const Order> orders, float* const* places, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RunOrders)(orders, places, count);
}

void Spread(const Axes& walk, Numbers data, DType dtype, int64_t start, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(Spread)(walk, data, dtype, start, count, out);
}

void DrawUniform(const Draw& draw, const DrawWalks& walks, const uint32_t* counter, int64_t start,
                 int64_t count, float* spare, float* out) {
  HWY_DYNAMIC_DISPATCH(DrawUniform)(draw, walks, counter, start, count, spare, out);
}

}  // namespace lionet::cpu
#endif
