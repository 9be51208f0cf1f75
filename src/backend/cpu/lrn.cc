// Lrn and LrnGrad. With s = k + alpha / size * window(x^2), where window() sums the channels
// around:
//   y = x s^-beta        dx = dy s^-beta - 2 alpha beta / size * x * window(dy x s^-beta / s)
// The terms of a window() are laid out for a block of rows with zeros between the rows, so that the
// sum is a few shifted loads.
#include "backend/cpu/targets.h"

#include <algorithm>

#include "backend/cpu/routine.h"
#include "backend/cpu/widened.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/lrn.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec WindowSum(const float* centre, int64_t reach) {
  Vec sum = Load(centre);
  for (int64_t i = 1; i <= reach; ++i)
    sum = hn::Add(sum, hn::Add(Load(centre - i), Load(centre + i)));
  return sum;
}

// s^-beta. Nearly every net has beta = 3/4, which takes two roots.
HWY_INLINE Vec InversePower(Vec s, float beta) {
  if (beta != 0.75F) return Exp(hn::Mul(Splat(-beta), Log(s)));
  const Vec root = Root(s);
  return Quotient(Root(root), s);
}

}  // namespace

// `dy` is null for the forward op. The rows of `squares` and `terms` are `pitch` apart, with zeros
// for `reach` channels on either side.
void NormaliseRows(const op::Lrn& lrn, const float* x, const float* dy, float* out, int64_t rows,
                   int64_t channels, int64_t reach, int64_t pitch, float* squares, float* terms) {
  const auto for_vectors = [&](const auto& body) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      ForVectors(channels, [&](int64_t c, int64_t n)
                               HWY_ATTR { body(row * channels + c, row * pitch + c, n); });
    }
  };
  const float scale = lrn.alpha / static_cast<float>(lrn.size);
  const float beta = lrn.beta;
  const float k = lrn.k;
  for_vectors([=](int64_t i, int64_t spaced, int64_t n) HWY_ATTR {
    const Vec value = Load(x + i, n);
    Store(hn::Mul(value, value), squares + spaced);
  });
  for_vectors([=](int64_t i, int64_t spaced, int64_t n) HWY_ATTR {
    const Vec s = hn::MulAdd(Splat(scale), WindowSum(squares + spaced, reach), Splat(k));
    const Vec scaled = hn::Mul(Load((dy == nullptr ? x : dy) + i, n), InversePower(s, beta));
    Store(scaled, out + i, n);
    if (dy != nullptr) Store(Quotient(hn::Mul(scaled, Load(x + i, n)), s), terms + spaced, n);
  });
  if (dy == nullptr) return;
  for_vectors([=](int64_t i, int64_t spaced, int64_t n) HWY_ATTR {
    const Vec factor = hn::Mul(Splat(-2 * scale * beta), Load(x + i, n));
    Store(hn::MulAdd(factor, WindowSum(terms + spaced, reach), Load(out + i, n)), out + i, n);
  });
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {
namespace {

HWY_EXPORT(NormaliseRows);

constexpr int64_t kBlockFloats = 1024;

Routine PlanFloats(const op::Lrn& lrn, const Shape& shape, bool backward, Team team) {
  const int64_t rows = shape[0];
  const int64_t channels = shape[1];
  const int64_t reach = std::min(lrn.size / 2, channels - 1);
  const int64_t margin = RoundUp(reach, kLine);
  const int64_t pitch = RoundUp(channels, kLine) + margin;
  const int64_t block = CeilDiv(kBlockFloats, pitch);
  const int64_t buffer = margin + block * pitch;
  const int64_t cost = 4 * channels;
  const auto run = [=](const Arguments& arguments) {
    team.For(rows, cost, [&](Share share) {
      float* scratch = Data(arguments.scratch) + Apart(2 * buffer) * share.index;
      std::fill_n(scratch, 2 * buffer, 0.0F);
      for (int64_t row = share.begin; row < share.end; row += block) {
        const int64_t start = row * channels;
        const float* x = Input(arguments, backward ? 1 : 0) + start;
        const float* dy = backward ? Input(arguments, 0) + start : nullptr;
        const auto normalise = HWY_DYNAMIC_DISPATCH(NormaliseRows);
        normalise(lrn, x, dy, Output(arguments, 0) + start, std::min(block, share.end - row),
                  channels, reach, pitch, scratch + margin, scratch + buffer + margin);
      }
    });
  };
  return {run, Apart(2 * buffer) * team.Shares(rows, cost)};
}

Routine PlanLrn(const op::Lrn& lrn, const Signature& signature, bool backward, Team team) {
  const auto plan = [&](const Signature& wide) {
    return PlanFloats(lrn, wide.inputs[0].shape, backward, team);
  };
  return PlanWidened(signature, team, plan).value();
}

}  // namespace

Routine Plan(const op::Lrn& lrn, const Signature& signature, Team team) {
  return PlanLrn(lrn, signature, false, team);
}

Routine Plan(const op::LrnGrad& grad, const Signature& signature, Team team) {
  return PlanLrn(grad.lrn, signature, true, team);
}

}  // namespace lionet::cpu
#endif
