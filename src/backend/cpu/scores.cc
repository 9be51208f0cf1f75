// The ops on rows of class scores: Softmax, SoftmaxLoss, LabelRank and TopK.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/blocks.h"
#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/scores.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

namespace {

HWY_INLINE Vec Scores(const float* x, int64_t n) {
  return n >= kLanes ? Load(x)
                     : hn::IfThenElse(hn::FirstN(kFloats, n), Load(x, n), Splat(-kInfinity));
}

HWY_INLINE Vec Peak(const float* x, int64_t classes) {
  Vec top = Splat(-kInfinity);
  ForVectors(classes, [&](int64_t c, int64_t n) HWY_ATTR { top = hn::Max(top, Scores(x + c, n)); });
  return hn::MaxOfLanes(kFloats, top);
}

}  // namespace

void SoftmaxRow(const float* x, int64_t classes, float* p) {
  const Vec top = Peak(x, classes);
  const Vec scale = Splat(1 / SumOverRow(classes, [&](int64_t c, int64_t n) HWY_ATTR {
                            const Vec power = Exp(hn::Sub(Scores(x + c, n), top));
                            Store(power, p + c, n);
                            return power;
                          }));
  ForVectors(classes, [&](int64_t c, int64_t n)
                          HWY_ATTR { Store(hn::Mul(Load(p + c, n), scale), p + c, n); });
}

// The loss, the peak and the total.
std::array<float, 3> LossOfRow(const float* x, int64_t classes, int64_t label, float smoothing) {
  const Vec top = Peak(x, classes);
  const float total = SumOverRow(
      classes, [&](int64_t c, int64_t n) HWY_ATTR { return Exp(hn::Sub(Scores(x + c, n), top)); });
  float loss = std::log(total) - (1 - smoothing) * (x[label] - hn::GetLane(top));
  if (smoothing > 0) {
    const float sum = SumOverRow(classes, [&](int64_t c, int64_t n) HWY_ATTR {
      return FirstLanes(hn::Sub(Load(x + c, n), top), n);
    });
    loss -= smoothing * sum / static_cast<float>(classes);
  }
  return {loss, hn::GetLane(top), total};
}

float RankOfLabel(const float* x, int64_t classes, int64_t label) {
  const Vec own = Splat(x[label]);
  size_t rank = 0;
  ForVectors(label, [&](int64_t c, int64_t n) HWY_ATTR {
    rank += hn::CountTrue(kFloats, hn::And(hn::FirstN(kFloats, n), hn::Gt(Load(x + c, n), own)));
  });
  const float* later = x + label + 1;
  ForVectors(classes - label - 1, [&](int64_t c, int64_t n) HWY_ATTR {
    rank +=
        hn::CountTrue(kFloats, hn::And(hn::FirstN(kFloats, n), hn::Ge(Load(later + c, n), own)));
  });
  return static_cast<float>(rank);
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {
namespace {

HWY_EXPORT(SoftmaxRow);
HWY_EXPORT(LossOfRow);
HWY_EXPORT(RankOfLabel);

// Calls `body(arguments, row, its scores, classes)` for each row. A narrow one is widened first,
// as it is read several times.
template <typename Body>
Routine ForRows(const Signature& signature, Team team, Body body) {
  const int64_t rows = signature.inputs[0].shape[0];
  const int64_t classes = signature.inputs[0].shape[1];
  const int64_t cost = 4 * RoundUp(classes, kLine);
  const bool narrow = IsNarrow(signature.inputs[0].dtype);
  const auto run = [=](const Arguments& arguments) {
    team.For(rows, cost, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Numbers x = Numbers(Input<void>(arguments, 0), narrow) + row * classes;
        float* wide = narrow ? Data(arguments.scratch) + share.index * Apart(classes) : x.floats();
        if (narrow) CopyNumbers(x, classes, wide);
        body(arguments, row, wide, classes);
      }
    });
  };
  return {run, narrow ? team.Shares(rows, cost) * Apart(classes) : 0};
}

// Labels that a net computes itself are checked by no reader, and must not lead out of the row.
int64_t Label(const Arguments& arguments, int64_t row, int64_t classes) {
  return std::clamp<int64_t>(Input<int32_t>(arguments, 1)[row], 0, classes - 1);
}

}  // namespace

Routine Plan(const op::Softmax& /*softmax*/, const Signature& signature, Team team) {
  return ForRows(signature, team,
                 [](const Arguments& arguments, int64_t row, const float* x, int64_t classes) {
                   HWY_DYNAMIC_DISPATCH(SoftmaxRow)
                   (x, classes, Output(arguments, 0) + row * classes);
                 });
}

Routine Plan(const op::SoftmaxLoss& loss, const Signature& signature, Team team) {
  return ForRows(signature, team,
                 [loss](const Arguments& arguments, int64_t row, const float* x, int64_t classes) {
                   const std::array<float, 3> results = HWY_DYNAMIC_DISPATCH(LossOfRow)(
                       x, classes, Label(arguments, row, classes), loss.smoothing);
                   for (size_t i = 0; i < results.size(); ++i)
                     Output(arguments, i)[row] = results[i];
                 });
}

Routine Plan(const op::LabelRank& /*rank*/, const Signature& signature, Team team) {
  return ForRows(signature, team,
                 [](const Arguments& arguments, int64_t row, const float* x, int64_t classes) {
                   Output(arguments, 0)[row] = HWY_DYNAMIC_DISPATCH(RankOfLabel)(
                       x, classes, Label(arguments, row, classes));
                 });
}

// The output row is a heap of the best k classes so far, with the worst of them on top.
Routine Plan(const op::TopK& top, const Signature& signature, Team team) {
  return ForRows(
      signature, team,
      [k = top.k](const Arguments& arguments, int64_t row, const float* x, int64_t classes) {
        const auto key = [x](int32_t c) {
          const float score = x[c];
          return std::tuple(!std::isnan(score), std::isnan(score) ? 0 : score, c);
        };
        const std::span best(Output<int32_t>(arguments, 0) + row * k, k);
        std::iota(best.begin(), best.end(), 0);
        std::ranges::make_heap(best, std::greater(), key);
        for (auto c = static_cast<int32_t>(k); c < classes; ++c) {
          if (key(c) < key(best.front())) continue;
          std::ranges::pop_heap(best, std::greater(), key);
          best.back() = c;
          std::ranges::push_heap(best, std::greater(), key);
        }
        std::ranges::sort_heap(best, std::greater(), key);
      });
}

}  // namespace lionet::cpu
#endif
