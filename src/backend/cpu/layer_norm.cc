// LayerNorm and its gradient, a row at a time, so that only the first pass over a row leaves L1.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/panel.h"
#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/layer_norm.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

// The variance has a pass of its own, since E[x^2] - mean^2 cancels when the mean is large.
void NormalizeRows(const Arguments& arguments, Share rows, int64_t width, float epsilon) {
  const float* scale = Input(arguments, 1);
  const float* shift = Input(arguments, 2);
  const auto count = static_cast<float>(width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = Input(arguments, 0) + row * width;
    float* y = Output(arguments, 0) + row * width;
    const float mean =
        SumOverRow(width, [&](int64_t c, int64_t n) HWY_ATTR { return Load(x + c, n); }) / count;
    const auto centred = [&](int64_t c, int64_t n) HWY_ATTR {
      return FirstLanes(hn::Sub(Load(x + c, n), Splat(mean)), n);
    };
    const float squares = SumOverRow(width, [&](int64_t c, int64_t n) HWY_ATTR {
      return hn::Mul(centred(c, n), centred(c, n));
    });
    const float gain = 1 / std::sqrt(squares / count + epsilon);
    ForVectors(width, [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec z = hn::Mul(centred(c, n), Splat(gain));
      Store(hn::MulAdd(z, Load(scale + c, n), Load(shift + c, n)), y + c, n);
    });
    Output(arguments, 1)[row] = mean;
    Output(arguments, 2)[row] = gain;
  }
}

// Also sums these rows' terms of dscale and dshift.
void DifferentiateRows(const Arguments& arguments, Share rows, int64_t width, float* dscale,
                       float* dshift) {
  const float* scale = Input(arguments, 2);
  const auto count = static_cast<float>(width);
  std::fill_n(dscale, width, 0.0F);
  std::fill_n(dshift, width, 0.0F);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* dy = Input(arguments, 0) + row * width;
    const float* x = Input(arguments, 1) + row * width;
    float* dx = Output(arguments, 0) + row * width;
    const Vec mean = Splat(Input(arguments, 3)[row]);
    const Vec gain = Splat(Input(arguments, 4)[row]);
    const auto z = [&](int64_t c, int64_t n)
                       HWY_ATTR { return hn::Mul(hn::Sub(Load(x + c, n), mean), gain); };
    const auto g = [&](int64_t c, int64_t n)
                       HWY_ATTR { return hn::Mul(Load(dy + c, n), Load(scale + c, n)); };
    const auto gz = [&](int64_t c, int64_t n) HWY_ATTR { return hn::Mul(g(c, n), z(c, n)); };
    const Vec offset = Splat(SumOverRow(width, g) / count);
    const Vec slope = Splat(SumOverRow(width, gz) / count);
    ForVectors(width, [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec normal = z(c, n);
      const Vec gradient = Load(dy + c, n);
      Store(hn::Mul(gain, hn::Sub(g(c, n), hn::MulAdd(normal, slope, offset))), dx + c, n);
      Store(hn::MulAdd(gradient, normal, Load(dscale + c, n)), dscale + c, n);
      Store(hn::Add(gradient, Load(dshift + c, n)), dshift + c, n);
    });
  }
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(NormalizeRows);
HWY_EXPORT(DifferentiateRows);

Routine Plan(const op::LayerNorm& norm, const Signature& signature, Team team) {
  return {[=, x = signature.inputs[0].shape](const Arguments& arguments) {
    team.For(x[0], 2 * x[1], [&](Share rows) {
      HWY_DYNAMIC_DISPATCH(NormalizeRows)(arguments, rows, x[1], norm.epsilon);
    });
  }};
}

// The rows are summed in parts that follow from the shape alone, and then the parts in order.
Routine Plan(const op::LayerNormGrad& /*grad*/, const Signature& signature, Team team) {
  constexpr int64_t kPartRows = 64;
  constexpr int64_t kMostParts = 256;
  const int64_t rows = signature.inputs[0].shape[0];
  const int64_t width = signature.inputs[0].shape[1];
  const int64_t pitch = RoundUp(width, kLine);
  const auto parts = static_cast<int>(std::min(CeilDiv(rows, kPartRows), kMostParts));
  const auto run = [=](const Arguments& arguments) {
    const auto sums = [&](int64_t part, int which) {
      return part == 0 ? Output(arguments, 1 + which)
                       : Data(arguments.scratch) + (2 * (part - 1) + which) * pitch;
    };
    team.For(parts, 3 * (rows / parts) * width, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        HWY_DYNAMIC_DISPATCH(DifferentiateRows)
        (arguments, Cut(rows, parts, static_cast<int>(part)), width, sums(part, 0), sums(part, 1));
      }
    });
    for (int part = 1; part < parts; ++part) {
      for (const int which : {0, 1}) AddTo(sums(part, which), width, sums(0, which));
    }
  };
  return {run, 2 * pitch * (parts - 1)};
}

}  // namespace lionet::cpu
#endif
