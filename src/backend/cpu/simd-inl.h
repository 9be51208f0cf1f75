// What the SIMD loops share: partial vectors, and functions that are defined on every float.
// Like Highway's own headers, this one is read once a target.
#if defined(LIONET_BACKEND_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LIONET_BACKEND_CPU_SIMD_INL_H
#undef LIONET_BACKEND_CPU_SIMD_INL_H
#else
#define LIONET_BACKEND_CPU_SIMD_INL_H
#endif

#include "backend/cpu/targets.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "backend/cpu/multiplier.h"
#include "backend/cpu/numbers.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Vec = hn::Vec<Floats>;
using WordVec = hn::Vec<Words>;

inline constexpr Floats kFloats;
inline constexpr Ints kInts;
inline constexpr Words kWords;
inline constexpr Halves kHalves;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr int kRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vec Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Vec value, float* to) { hn::StoreU(value, kFloats, to); }

// Reads min(count, kLanes) floats; the other lanes are 0.
HWY_INLINE Vec Load(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return Load(from);
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  std::array<float, kLanes> lanes = {};
  std::memcpy(lanes.data(), from, count * sizeof(float));
  return Load(lanes.data());
#endif
}

// Writes min(count, kLanes) floats.
HWY_INLINE void Store(Vec value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return Store(value, to);
#if HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#else
  std::array<float, kLanes> lanes;
  Store(value, lanes.data());
  std::memcpy(to, lanes.data(), count * sizeof(float));
#endif
}

// The bits of min(count, kLanes) numbers, each in the lower half of its lane; the others are 0.
HWY_INLINE WordVec LoadBits(const Bfloat16* from, int64_t count) {
  const auto* bits = reinterpret_cast<const uint16_t*>(from);
  if (HWY_LIKELY(count >= kLanes)) return hn::PromoteTo(kWords, hn::LoadU(kHalves, bits));
#if HWY_TARGET == HWY_AVX3
  return hn::PromoteTo(kWords, hn::MaskedLoad(hn::FirstN(kHalves, count), kHalves, bits));
#else
  std::array<uint16_t, kLanes> lanes = {};
  std::memcpy(lanes.data(), bits, count * sizeof(uint16_t));
  return hn::PromoteTo(kWords, hn::LoadU(kHalves, lanes.data()));
#endif
}

HWY_INLINE Vec Load(const Bfloat16* from, int64_t count = kLanes) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(LoadBits(from, count)));
}

// As Bfloat16 rounds. Highway's own conversion truncates.
HWY_INLINE hn::Vec<Halves> Rounded(Vec value) {
#if HWY_TARGET == HWY_AVX3
  if (kHasAvx512Bf16) {
    __m256i halves;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value.raw));
    return {halves};
  }
#endif
  const WordVec bits = hn::BitCast(kWords, value);
  const WordVec odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const WordVec upper = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(kWords, 0x7FFF)), odd));
  return hn::DemoteTo(kHalves, hn::IfThenElse(hn::RebindMask(kInts, hn::Eq(value, value)),
                                              hn::BitCast(kInts, upper), hn::Set(kInts, 0x7FFF)));
}

HWY_INLINE void Store(Vec value, Bfloat16* to, int64_t count = kLanes) {
  auto* bits = reinterpret_cast<uint16_t*>(to);
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(Rounded(value), kHalves, bits);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(Rounded(value), hn::FirstN(kHalves, count), kHalves, bits);
#else
  std::array<uint16_t, kLanes> lanes;
  hn::StoreU(Rounded(value), kHalves, lanes.data());
  std::memcpy(bits, lanes.data(), count * sizeof(uint16_t));
#endif
}

// Most runs are short, and calling memcpy would take longer than they do.
HWY_INLINE void CopyHalves(const Bfloat16* from, int64_t count, Bfloat16* to) {
#if HWY_TARGET == HWY_AVX3
  constexpr hn::ScalableTag<uint16_t> kTag;
  const auto* source = reinterpret_cast<const uint16_t*>(from);
  auto* target = reinterpret_cast<uint16_t*>(to);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    hn::StoreU(hn::LoadU(kTag, source + i), kTag, target + i);
  }
  if (i == count) return;
  const auto rest = hn::FirstN(kTag, count - i);
  hn::BlendedStore(hn::MaskedLoad(rest, kTag, source + i), rest, kTag, target + i);
#else
  std::memcpy(to, from, count * sizeof(Bfloat16));
#endif
}

HWY_INLINE Vec Load(Numbers from, int64_t count = kLanes) {
  return from.narrow() ? Load(from.halves(), count) : Load(from.floats(), count);
}

HWY_INLINE void Store(Vec value, Numbers to, int64_t count = kLanes) {
  to.narrow() ? Store(value, to.halves(), count) : Store(value, to.floats(), count);
}

// Calls `body(i, count)` for each vector of a row. For whole vectors `count` is a constant, so the
// partial loads and stores in `body` cost nothing there.
template <typename Body>
HWY_INLINE void ForVectors(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

HWY_INLINE float SumOf(Vec value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }

// The sum of `term(i, lanes)`. A row may be too long for one chain of float32 additions.
template <typename Term>
HWY_INLINE float SumOverRow(int64_t size, const Term& term) {
  constexpr int64_t kBlock = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < size; first += kBlock) {
    Vec sum = Splat(0);
    ForVectors(std::min(kBlock, size - first),
               [&](int64_t c, int64_t n) HWY_ATTR { sum = hn::Add(sum, term(first + c, n)); });
    total += SumOf(sum);
  }
  return static_cast<float>(total);
}

// 0 in the lanes from `count` on.
HWY_INLINE Vec FirstLanes(Vec value, int64_t count) {
  return count >= kLanes ? value : hn::IfThenElseZero(hn::FirstN(kFloats, count), value);
}

// 32-bit NEON only estimates quotients and roots, and loses infinities on the way.
#if HWY_ARCH_ARM_V7
HWY_INLINE Vec Quotient(Vec a, Vec b) {
  std::array<float, 2 * kLanes> lanes;
  Store(a, lanes.data());
  Store(b, lanes.data() + kLanes);
  for (int i = 0; i < kLanes; ++i) lanes[i] /= lanes[kLanes + i];
  return Load(lanes.data());
}

HWY_INLINE Vec Root(Vec a) {
  std::array<float, kLanes> lanes;
  Store(a, lanes.data());
  for (float& lane : lanes) lane = std::sqrt(lane);
  return Load(lanes.data());
}
#else
HWY_INLINE Vec Quotient(Vec a, Vec b) { return hn::Div(a, b); }
HWY_INLINE Vec Root(Vec a) { return hn::Sqrt(a); }
#endif

HWY_INLINE Vec Log(Vec x) {
  const Vec zero = Splat(0);
  const Vec undefined = hn::IfThenElse(hn::Eq(x, zero), Splat(-kInfinity), hn::NaN(kFloats));
  const Vec defined = hn::IfThenElse(hn::IsInf(x), x, hn::Log(kFloats, x));
  return hn::IfThenElse(hn::Gt(x, zero), defined, undefined);
}

// With u = 1 + x as rounded, x / (u - 1) makes up for what that rounding lost.
HWY_INLINE Vec Log1p(Vec x) {
  const Vec u = hn::Add(x, Splat(1));
  const Vec kept = hn::Sub(u, Splat(1));
  const Vec corrected = hn::IfThenElse(hn::Eq(kept, x), Splat(1), Quotient(x, kept));
  return hn::IfThenElse(hn::Eq(u, Splat(1)), x, hn::Mul(Log(u), corrected));
}

// The functions below are long chains of steps that each wait for the one before, and a core looks
// too few instructions ahead to overlap them. So they take each step on several vectors in turn.
inline constexpr size_t kAbreast = 4;
template <size_t kCount = kAbreast>
using Vecs = std::array<Vec, kCount>;

// {step(0), step(1), ...}
template <size_t kCount = kAbreast, typename Step>
HWY_INLINE Vecs<kCount> Each(const Step& step) {
  Vecs<kCount> results;
  HWY_UNROLL(8)
  for (size_t i = 0; i < kCount; ++i) results[i] = step(i);
  return results;
}

// c[0] + c[1] x + c[2] x^2 + ...
template <size_t kCount, size_t kTerms>
HWY_INLINE Vecs<kCount> Polynomial(const Vecs<kCount>& x, const std::array<float, kTerms>& c) {
  Vecs<kCount> sum = Each<kCount>([&](size_t /*i*/) HWY_ATTR { return Splat(c[kTerms - 1]); });
  HWY_UNROLL(8)
  for (size_t term = kTerms - 1; term > 0; --term) {
    sum = Each<kCount>([&](size_t i)
                           HWY_ATTR { return hn::MulAdd(sum[i], x[i], Splat(c[term - 1])); });
  }
  return sum;
}

// e^x = 2^n (1 + r q), where n is the whole number nearest to x / ln 2, r = x - n ln 2, and q is
// Taylor's series of (e^r - 1) / r.
template <size_t kCount>
struct Powers {
  // Adding kWhole rounds to a whole number, and leaves that in the lowest bits. ln 2 comes in two
  // parts, of which the first is short enough for its product with n to be exact.
  HWY_INLINE explicit Powers(const Vecs<kCount>& x) {
    constexpr float kWhole = 0x1.8p23F;
    constexpr double kLn2 = std::numbers::ln2;
    constexpr float kShort = 0x1.63p-1F;
    bits = Each<kCount>([&](size_t i) HWY_ATTR {
      return hn::MulAdd(x[i], Splat(static_cast<float>(1 / kLn2)), Splat(kWhole));
    });
    const auto n = Each<kCount>([&](size_t i) HWY_ATTR { return hn::Sub(bits[i], Splat(kWhole)); });
    r = Each<kCount>([&](size_t i) HWY_ATTR { return hn::NegMulAdd(n[i], Splat(kShort), x[i]); });
    r = Each<kCount>([&](size_t i) HWY_ATTR {
      return hn::NegMulAdd(n[i], Splat(static_cast<float>(kLn2 - kShort)), r[i]);
    });
    q = Polynomial(
        r, std::array{1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040});
  }

  // 2^n y, if that is a normal number.
  HWY_INLINE Vec Scaled(Vec y, size_t i) const {
    const WordVec exponent = hn::ShiftLeft<23>(hn::BitCast(kWords, bits[i]));
    return hn::BitCast(kFloats, hn::Add(hn::BitCast(kWords, y), exponent));
  }

  Vecs<kCount> bits, r, q;
};

// 0 in the place of a denormal.
template <size_t kCount>
HWY_INLINE Vecs<kCount> Exp(const Vecs<kCount>& x) {
  const Powers<kCount> powers(x);
  return Each<kCount>([&](size_t i) HWY_ATTR {
    const Vec y = powers.Scaled(hn::MulAdd(powers.r[i], powers.q[i], Splat(1)), i);
    const Vec infinite_or_nan = hn::Add(x[i], Splat(kInfinity));
    return hn::IfThenZeroElse(hn::Lt(x[i], Splat(-87.33654F)),
                              hn::IfThenElse(hn::Le(x[i], Splat(88.72283F)), y, infinite_or_nan));
  });
}

HWY_INLINE Vec Exp(Vec x) { return Exp(Vecs<1>{x})[0]; }

// m / (m + 2), where m = e^(2 |x|) - 1 is formed without cancelling. From 10 on, that rounds to 1.
HWY_INLINE Vecs<> Tanh(const Vecs<>& x) {
  const Powers<kAbreast> powers(Each([&](size_t i) HWY_ATTR {
    const Vec twice = hn::Abs(hn::Add(x[i], x[i]));
    return hn::IfThenElse(hn::Gt(twice, Splat(20)), Splat(20), twice);
  }));
  const Vecs<> m = Each([&](size_t i) HWY_ATTR {
    const Vec scale = powers.Scaled(Splat(1), i);
    return hn::MulAdd(scale, hn::Mul(powers.r[i], powers.q[i]), hn::Sub(scale, Splat(1)));
  });
  return Each([&](size_t i)
                  HWY_ATTR { return hn::CopySign(Quotient(m[i], hn::Add(m[i], Splat(2))), x[i]); });
}

HWY_INLINE Vecs<> Sigmoid(const Vecs<>& x) {
  const Vecs<> e = Exp(Each([&](size_t i) HWY_ATTR { return hn::Neg(x[i]); }));
  return Each([&](size_t i) HWY_ATTR { return Quotient(Splat(1), hn::Add(Splat(1), e[i])); });
}

// x P(x^2) / Q(x^2), fitted for the least relative error up to 3.85; beyond, erf is 1 within 6e-8.
HWY_INLINE Vecs<> Erf(const Vecs<>& x) {
  constexpr std::array kP = {1.1283791F,   0.18789972F,    0.052479964F,
                             0.003674014F, 0.00028567607F, 2.1082576e-06F};
  constexpr std::array kQ = {1.0F,         0.49985468F, 0.11312979F,
                             0.014785062F, 0.00114552F, 3.8731752e-05F};
  const Vecs<> square = Each([&](size_t i) HWY_ATTR { return hn::Mul(x[i], x[i]); });
  const Vecs<> p = Polynomial(square, kP);
  const Vecs<> q = Polynomial(square, kQ);
  return Each([&](size_t i) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(square[i], Splat(3.85F * 3.85F)), hn::CopySign(Splat(1), x[i]),
                          Quotient(hn::Mul(x[i], p[i]), q[i]));
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
