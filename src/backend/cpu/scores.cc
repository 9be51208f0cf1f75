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

// `p` gets the powers on their way, and may be x or y.
void SoftmaxRow(const float* x, int64_t classes, float* p, Numbers y) {
  const Vec top = Peak(x, classes);
  const Vec scale = Splat(1 / SumOverRow(classes, [&](int64_t c, int64_t n) HWY_ATTR {
                            const Vec power = Exp(hn::Sub(Scores(x + c, n), top));
                            Store(power, p + c, n);
                            return power;
                          }));
  ForVectors(classes, [&](int64_t c, int64_t n)
                          HWY_ATTR { Store(hn::Mul(Load(p + c, n), scale), y + c, n); });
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

struct Row {
  int64_t index = 0;
  int64_t classes = 0;
  const float* x = nullptr;
  float* spare = nullptr;  // Room for a row, if any tensor is narrow. It may be x.
};

// Calls `body(arguments, row)` for each. A narrow row is widened first, as it is read several
// times.
template <typename Body>
Routine ForRows(const Signature& signature, Team team, Body body) {
  const int64_t rows = signature.inputs[0].shape[0];
  const int64_t classes = signature.inputs[0].shape[1];
  const int64_t cost = 4 * RoundUp(classes, kLine);
  const Types types(signature);
  const int64_t spare_floats = types.any_narrow() ? Apart(classes) : 0;
  const auto run = [=](const Arguments& arguments) {
    team.For(rows, cost, [&](Share share) {
      float* const spare = Data(arguments.scratch) + share.index * spare_floats;
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Numbers x = types.Input(arguments, 0) + row * classes;
        if (x.narrow()) CopyNumbers(x, classes, spare);
        body(arguments, Row{row, classes, x.narrow() ? spare : x.floats(), spare});
      }
    });
  };
  return {run, team.Shares(rows, cost) * spare_floats};
}

// Labels that a net computes itself are checked by no reader, and must not lead out of the row.
int64_t Label(const Arguments& arguments, const Row& row) {
  return std::clamp<int64_t>(Input<int32_t>(arguments, 1)[row.index], 0, row.classes - 1);
}

}  // namespace

Routine Plan(const op::Softmax& /*softmax*/, const Signature& signature, Team team) {
  return ForRows(signature, team,
                 [types = Types(signature)](const Arguments& arguments, const Row& row) {
                   const Numbers y = types.Output(arguments, 0) + row.index * row.classes;
                   HWY_DYNAMIC_DISPATCH(SoftmaxRow)
                   (row.x, row.classes, y.narrow() ? row.spare : y.floats(), y);
                 });
}

Routine Plan(const op::SoftmaxLoss& loss, const Signature& signature, Team team) {
  return ForRows(signature, team, [loss](const Arguments& arguments, const Row& row) {
    const std::array<float, 3> results =
        HWY_DYNAMIC_DISPATCH(LossOfRow)(row.x, row.classes, Label(arguments, row), loss.smoothing);
    for (size_t i = 0; i < results.size(); ++i) Output(arguments, i)[row.index] = results[i];
  });
}

Routine Plan(const op::LabelRank& /*rank*/, const Signature& signature, Team team) {
  return ForRows(signature, team, [](const Arguments& arguments, const Row& row) {
    Output(arguments, 0)[row.index] =
        HWY_DYNAMIC_DISPATCH(RankOfLabel)(row.x, row.classes, Label(arguments, row));
  });
}

// The output row is a heap of the best k classes so far, with the worst of them on top.
Routine Plan(const op::TopK& top, const Signature& signature, Team team) {
  return ForRows(signature, team, [k = top.k](const Arguments& arguments, const Row& row) {
    const auto key = [x = row.x](int32_t c) {
      const float score = x[c];
      return std::tuple(!std::isnan(score), std::isnan(score) ? 0 : score, c);
    };
    const std::span best(Output<int32_t>(arguments, 0) + row.index * k, k);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::make_heap(best, std::greater(), key);
    for (auto c = static_cast<int32_t>(k); c < row.classes; ++c) {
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
