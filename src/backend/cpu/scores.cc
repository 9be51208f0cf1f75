// The ops on rows of class scores: Softmax, SoftmaxLoss, LabelRank and TopK.
#include "backend/cpu/targets.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/scores.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

// Writes p = softmax(x), and returns -log(p[label]), which stays finite where p rounds to 0.
float SoftmaxRow(const float* x, int64_t classes, int64_t label, float* p) {
  const auto load = [x](int64_t c, int64_t n) HWY_ATTR {
    return hn::IfThenElse(hn::FirstN(kFloats, n), Load(x + c, n), Splat(-kInfinity));
  };
  Vec top = Splat(-kInfinity);
  ForVectors(classes, [&](int64_t c, int64_t n) HWY_ATTR { top = hn::Max(top, load(c, n)); });
  top = hn::MaxOfLanes(kFloats, top);
  // A vocabulary has too many classes for one chain of float32 additions.
  constexpr int64_t kBlock = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < classes; first += kBlock) {
    Vec sum = Splat(0);
    ForVectors(std::min(kBlock, classes - first), [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec power = Exp(hn::Sub(load(first + c, n), top));
      Store(power, p + first + c, n);
      sum = hn::Add(sum, power);
    });
    total += SumOf(sum);
  }
  const Vec scale = Splat(static_cast<float>(1 / total));
  ForVectors(classes, [&](int64_t c, int64_t n)
                          HWY_ATTR { Store(hn::Mul(Load(p + c, n), scale), p + c, n); });
  return std::log(static_cast<float>(total)) + (hn::GetLane(top) - x[label]);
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
HWY_EXPORT(RankOfLabel);

// Calls `body(arguments, row, its scores, classes)` for each row.
template <typename Body>
Routine ForRows(const Signature& signature, Team team, Body body) {
  const int64_t rows = signature.inputs[0].shape[0];
  const int64_t classes = signature.inputs[0].shape[1];
  return {[=](const Arguments& arguments) {
    team.For(rows, 4 * RoundUp(classes, kLine), [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        body(arguments, row, Input(arguments, 0) + row * classes, classes);
      }
    });
  }};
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
                   (x, classes, 0, Output(arguments, 0) + row * classes);
                 });
}

Routine Plan(const op::SoftmaxLoss& /*loss*/, const Signature& signature, Team team) {
  return ForRows(signature, team,
                 [](const Arguments& arguments, int64_t row, const float* x, int64_t classes) {
                   Output(arguments, 0)[row] =
                       HWY_DYNAMIC_DISPATCH(SoftmaxRow)(x, classes, Label(arguments, row, classes),
                                                        Output(arguments, 1) + row * classes);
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
        const auto key = [x](float c) {
          const float score = x[static_cast<int64_t>(c)];
          return std::tuple(!std::isnan(score), std::isnan(score) ? 0 : score, c);
        };
        const std::span best(Output(arguments, 0) + row * k, k);
        std::iota(best.begin(), best.end(), 0.0F);
        std::ranges::make_heap(best, std::greater(), key);
        for (int64_t c = k; c < classes; ++c) {
          if (key(static_cast<float>(c)) < key(best.front())) continue;
          std::ranges::pop_heap(best, std::greater(), key);
          best.back() = static_cast<float>(c);
          std::ranges::push_heap(best, std::greater(), key);
        }
        std::ranges::sort_heap(best, std::greater(), key);
      });
}

}  // namespace lionet::cpu
#endif
