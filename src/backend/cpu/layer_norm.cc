// LayerNorm and its gradient, a row at a time, so that only the first pass over a row leaves L1.
#include "backend/cpu/targets.h"

#include <cmath>

#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/layer_norm.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

namespace {

// The variance has a pass of its own, since E[x^2] - mean^2 cancels when the mean is large.
template <typename Number>
void NormalizeRow(const Arguments& arguments, int64_t row, const Number* x, Numbers y,
                  int64_t width, op::LayerNorm norm) {
  const float* scale = Input(arguments, 1);
  const float* shift = Input(arguments, 2);
  const auto count = static_cast<float>(width);
  const auto value = [&](int64_t c, int64_t n) HWY_ATTR { return Load(x + c, n); };
  const float mean = norm.centers ? SumOverRow(width, value) / count : 0;
  const auto centred = [&](int64_t c, int64_t n)
                           HWY_ATTR { return FirstLanes(hn::Sub(Load(x + c, n), Splat(mean)), n); };
  const float squares = SumOverRow(
      width, [&](int64_t c, int64_t n) HWY_ATTR { return hn::Mul(centred(c, n), centred(c, n)); });
  const float gain = 1 / std::sqrt(squares / count + norm.epsilon);
  ForVectors(width, [&](int64_t c, int64_t n) HWY_ATTR {
    const Vec z = hn::Mul(centred(c, n), Splat(gain));
    Store(hn::MulAdd(z, Load(scale + c, n), Load(shift + c, n)), y + c, n);
  });
  Output(arguments, 1)[row] = mean;
  Output(arguments, 2)[row] = gain;
}

template <typename Gradient, typename Number>
void DifferentiateRow(const Arguments& arguments, int64_t row, const Gradient* dy, const Number* x,
                      int64_t width) {
  const float* scale = Input(arguments, 2);
  const auto count = static_cast<float>(width);
  const Vec mean = Splat(Input(arguments, 3)[row]);
  const Vec gain = Splat(Input(arguments, 4)[row]);
  const auto z = [&](int64_t c, int64_t n)
                     HWY_ATTR { return hn::Mul(hn::Sub(Load(x + c, n), mean), gain); };
  const auto g = [&](int64_t c, int64_t n)
                     HWY_ATTR { return hn::Mul(Load(dy + c, n), Load(scale + c, n)); };
  const auto gz = [&](int64_t c, int64_t n) HWY_ATTR { return hn::Mul(g(c, n), z(c, n)); };
  Output(arguments, 0)[row] = SumOverRow(width, g) / count;
  Output(arguments, 1)[row] = SumOverRow(width, gz) / count;
}

}  // namespace

void NormalizeRows(const Arguments& arguments, const Types& types, Share rows, int64_t width,
                   op::LayerNorm norm) {
  const Numbers y = types.Output(arguments, 0);
  types.Input(arguments, 0).Visit([&](const auto* x) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      NormalizeRow(arguments, row, x + row * width, y + row * width, width, norm);
    }
  });
}

void DifferentiateRows(const Arguments& arguments, const Types& types, Share rows, int64_t width) {
  types.Input(arguments, 0).Visit([&](const auto* dy) HWY_ATTR {
    types.Input(arguments, 1).Visit([&](const auto* x) HWY_ATTR {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        DifferentiateRow(arguments, row, dy + row * width, x + row * width, width);
      }
    });
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(NormalizeRows);
HWY_EXPORT(DifferentiateRows);

Routine Plan(const op::LayerNorm& norm, const Signature& signature, Team team) {
  return {[=, types = Types(signature), x = signature.inputs[0].shape](const Arguments& arguments) {
    team.For(x[0], 2 * x[1], [&](Share rows) {
      HWY_DYNAMIC_DISPATCH(NormalizeRows)(arguments, types, rows, x[1], norm);
    });
  }};
}

Routine Plan(const op::LayerNormGrad& /*grad*/, const Signature& signature, Team team) {
  return {[=, types = Types(signature), x = signature.inputs[0].shape](const Arguments& arguments) {
    team.For(x[0], 2 * x[1], [&](Share rows) {
      HWY_DYNAMIC_DISPATCH(DifferentiateRows)(arguments, types, rows, x[1]);
    });
  }};
}

}  // namespace lionet::cpu
#endif
