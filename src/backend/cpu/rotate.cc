// Rotate, a head at a time.
#include "backend/cpu/targets.h"

#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/rotate.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

void RotateHead(Numbers x, const float* cosines, const float* sines, float sign, int64_t half,
                Numbers y) {
  ForVectors(half, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vec cosine = Load(cosines + i, n);
    const Vec sine = hn::Mul(Splat(sign), Load(sines + i, n));
    const Vec first = Load(x + i, n);
    const Vec second = Load(x + (i + half), n);
    Store(hn::Sub(hn::Mul(first, cosine), hn::Mul(second, sine)), y + i, n);
    Store(hn::Add(hn::Mul(second, cosine), hn::Mul(first, sine)), y + (i + half), n);
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(RotateHead);

Routine Plan(const op::Rotate& rotate, const Signature& signature, Team team) {
  const float sign = rotate.backwards ? -1 : 1;
  return {
      [=, types = Types(signature), shape = signature.inputs[0].shape](const Arguments& arguments) {
        const int64_t half = shape[3] / 2;
        const auto rotate_head = HWY_DYNAMIC_DISPATCH(RotateHead);
        const Numbers x = types.Input(arguments, 0);
        const Numbers y = types.Output(arguments, 0);
        team.For(shape[0] * shape[1] * shape[2], 2 * shape[3], [&](Share heads) {
          for (int64_t head = heads.begin; head < heads.end; ++head) {
            const int64_t angles = head / shape[2] % shape[1] * half;
            rotate_head(x + head * shape[3], Input(arguments, 1) + angles,
                        Input(arguments, 2) + angles, sign, half, y + head * shape[3]);
          }
        });
      }};
}

}  // namespace lionet::cpu
#endif
