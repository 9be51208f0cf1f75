// The ops that sum down columns: Sum, BatchNorm and BatchNormGrad.
//
// A long sum goes in three levels, which keeps its rounding error small: blocks of rows in
// registers, the blocks of a part, then the parts. The cuts follow from the shape alone.
#include "backend/cpu/targets.h"

#include <algorithm>

#include "backend/cpu/panel.h"
#include "backend/cpu/routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {
namespace {

// Sums over the middle axis of [outer, count, inner].
class ColumnSums {
 public:
  ColumnSums(int64_t outer, int64_t count, int64_t inner, Team team)
      : team_(team),
        outer_(outer),
        count_(count),
        inner_(inner),
        strips_(CeilDiv(inner, kStrip)),
        parts_(static_cast<int>(
            std::clamp<int64_t>(std::min(count / kBlockRows, count * inner / kLeastPart), 1,
                                CeilDiv(kMostParts, outer)))) {}

  // For each sum of a run.
  int64_t scratch_floats() const { return (parts_ - 1) * part_floats(); }

  // A vector of a tensor that is being summed. The processor's prefetchers do not follow a walk
  // down columns, so it also asks for the one a block further down.
  auto Reader(const float* x) const {
    return [x, ahead = kBlockRows * inner_](int64_t offset, int64_t n) HWY_ATTR {
      hwy::Prefetch(x + offset + ahead);
      return Load(x + offset, n);
    };
  }

  // A sum for each term, in one pass over memory. `term(offset, column, lanes)` gives one vector,
  // with 0 in the lanes past the end.
  template <typename... Terms>
  void Run(float* scratch, const std::array<float*, sizeof...(Terms)>& sums,
           const Terms&... terms) const {
    const auto part_of = [&](size_t sum, int part) {
      return part == 0 ? sums[sum] : scratch + sum * scratch_floats() + (part - 1) * part_floats();
    };
    const int64_t cost = count_ / parts_ * std::min(inner_, kStrip);
    team_.For(outer_ * parts_ * strips_, cost, [&](Share share) HWY_ATTR {
      for (int64_t task = share.begin; task < share.end; ++task) {
        const int64_t item = task / strips_ / parts_;
        const Share rows = Cut(count_, parts_, static_cast<int>(task / strips_ % parts_));
        for (int64_t row = rows.begin; row < rows.end; row += kBlockRows) {
          size_t sum = 0;
          (AddBlock(terms, item * count_ + row, std::min(kBlockRows, rows.end - row),
                    task % strips_ * kStrip, row == rows.begin,
                    part_of(sum++, rows.index) + item * inner_),
           ...);
        }
      }
    });
    for (size_t sum = 0; sum < sums.size(); ++sum) {
      for (int part = 1; part < parts_; ++part)
        AddTo(part_of(sum, part), outer_ * inner_, sums[sum]);
    }
  }

 private:
  static constexpr int64_t kBlockRows = 32;
  static constexpr int64_t kStrip = 1024;
  static constexpr int64_t kLeastPart = 16384;
  static constexpr int64_t kMostParts = 64;

  int64_t part_floats() const { return RoundUp(outer_ * inner_, kLine); }

  // Two chains of additions hide each other's latency.
  template <typename Term>
  static HWY_INLINE Vec SumBlock(const Term& term, int64_t offset, int64_t pitch, int64_t rows,
                                 int64_t column, int64_t n) {
    Vec even = rows % 2 == 1 ? term(offset + (rows - 1) * pitch, column, n) : Splat(0);
    Vec odd = Splat(0);
    for (int64_t row = 0; row + 1 < rows; row += 2, offset += 2 * pitch) {
      even = hn::Add(even, term(offset, column, n));
      odd = hn::Add(odd, term(offset + pitch, column, n));
    }
    return hn::Add(even, odd);
  }

  template <typename Term>
  HWY_INLINE void AddBlock(const Term term, int64_t first_row, int64_t rows, int64_t first_column,
                           bool first, float* sums) const {
    ForVectors(std::min(kStrip, inner_ - first_column), [&](int64_t i, int64_t n) HWY_ATTR {
      const int64_t column = first_column + i;
      const Vec sum = SumBlock(term, first_row * inner_ + column, inner_, rows, column, n);
      Store(first ? sum : hn::Add(sum, Load(sums + column, n)), sums + column, n);
    });
  }

  Team team_;
  int64_t outer_;
  int64_t count_;
  int64_t inner_;
  int64_t strips_;
  int parts_;
};

// The sum of adjacent floats, by halves.
float SumRun(const float* x, int64_t count) {
  if (count > 64 * kLanes) {
    const int64_t half = RoundUp(count / 2, kLanes);
    return SumRun(x, half) + SumRun(x + half, count - half);
  }
  Vec sum = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR { sum = hn::Add(sum, Load(x + i, n)); });
  return SumOf(sum);
}

// y [rows, channels] = value(offset, channel, lanes).
template <typename Value>
void FillRows(Team team, int64_t rows, int64_t channels, float* y, const Value& value) {
  team.For(rows, 2 * channels, [&](Share share) HWY_ATTR {
    // Copies, which the stores cannot alias.
    const Value formula = value;
    const int64_t width = channels;
    float* const to = y;
    for (int64_t row = share.begin * width; row < share.end * width; row += width) {
      ForVectors(width, [&](int64_t c, int64_t n)
                            HWY_ATTR { Store(formula(row + c, c, n), to + row + c, n); });
    }
  });
}

HWY_INLINE Vec Deviation(const float* variance, int64_t n, float epsilon) {
  return Root(hn::Add(Load(variance, n), Splat(epsilon)));
}

}  // namespace

Routine PlanSum(const Shape& shape, Team team) {
  if (shape[2] == 1) {
    return {[team, rows = shape[0], count = shape[1]](const Arguments& arguments) HWY_ATTR {
      team.For(rows, count, [&](Share share) HWY_ATTR {
        for (int64_t row = share.begin; row < share.end; ++row) {
          Output(arguments, 0)[row] = SumRun(Input(arguments, 0) + row * count, count);
        }
      });
    }};
  }
  const ColumnSums sums(shape[0], shape[1], shape[2], team);
  const auto run = [sums](const Arguments& arguments) HWY_ATTR {
    const auto x = sums.Reader(Input(arguments, 0));
    sums.Run(Data(arguments.scratch), {Output(arguments, 0)},
             [x](int64_t i, int64_t /*column*/, int64_t n) HWY_ATTR { return x(i, n); });
  };
  return {run, sums.scratch_floats()};
}

// E[x^2] - mean^2 cancels when the mean is large, so both moments are taken about a first guess at
// the mean, from a few rows spread over x.
Routine PlanBatchNorm(int64_t rows, int64_t channels, float epsilon, Team team) {
  const ColumnSums sums(1, rows, channels, team);
  const int64_t padded = RoundUp(channels, kLine);
  const auto run = [=](const Arguments& arguments) HWY_ATTR {
    const float* x = Input(arguments, 0);
    const float* scale = Input(arguments, 1);
    const float* shift = Input(arguments, 2);
    float* mean = Output(arguments, 1);
    float* variance = Output(arguments, 2);
    float* scratch = Data(arguments.scratch);
    float* gain = scratch + 2 * sums.scratch_floats();
    float* guess = gain + padded;
    const int64_t samples = std::min<int64_t>(rows, 32);
    ForVectors(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      Vec sum = Splat(0);
      // An odd step, so that the rows are not all the same corner of their images.
      for (int64_t i = 0; i < samples; ++i) {
        sum = hn::Add(sum, Load(x + i * ((rows / samples - 1) | 1) * channels + c, n));
      }
      Store(Quotient(sum, Splat(static_cast<float>(samples))), guess + c);
    });
    sums.Run(
        scratch, {mean, variance},
        [guess, read = sums.Reader(x)](int64_t i, int64_t c, int64_t n)
            HWY_ATTR { return hn::Sub(read(i, n), Load(guess + c)); },
        [=](int64_t i, int64_t c, int64_t n) HWY_ATTR {
          const Vec centred = hn::Sub(Load(x + i, n), Load(guess + c));
          return hn::Mul(centred, centred);
        });
    ForVectors(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec count = Splat(static_cast<float>(rows));
      const Vec miss = Quotient(Load(mean + c, n), count);
      const Vec spread = hn::NegMulAdd(miss, miss, Quotient(Load(variance + c, n), count));
      Store(hn::Add(Load(guess + c), miss), mean + c, n);
      Store(hn::IfThenZeroElse(hn::Lt(spread, Splat(0)), spread), variance + c, n);
      Store(Quotient(Load(scale + c, n), Deviation(variance + c, n, epsilon)), gain + c);
    });
    FillRows(team, rows, channels, Output(arguments, 0),
             [=](int64_t i, int64_t c, int64_t n) HWY_ATTR {
               const Vec centred = hn::Sub(Load(x + i, n), Load(mean + c, n));
               return hn::MulAdd(centred, Load(gain + c), Load(shift + c, n));
             });
  };
  return {run, 2 * (sums.scratch_floats() + padded)};
}

// With d = sqrt(variance + epsilon) and z = (x - mean) / d:
//   dshift = sum of dy      dscale = sum of dy z      dx = scale / d (dy - (dshift + z dscale) / R)
Routine PlanBatchNormGrad(int64_t rows, int64_t channels, float epsilon, Team team) {
  const ColumnSums sums(1, rows, channels, team);
  const int64_t padded = RoundUp(channels, kLine);
  const auto run = [=](const Arguments& arguments) HWY_ATTR {
    const float* dy = Input(arguments, 0);
    const float* x = Input(arguments, 1);
    const float* mean = Input(arguments, 3);
    float* dscale = Output(arguments, 1);
    float* dshift = Output(arguments, 2);
    float* scratch = Data(arguments.scratch);
    float* gain = scratch + 2 * sums.scratch_floats();
    float* slope = gain + padded;
    const auto centred = [=](int64_t i, int64_t c, int64_t n)
                             HWY_ATTR { return hn::Sub(Load(x + i, n), Load(mean + c, n)); };
    sums.Run(
        scratch, {dshift, dscale},
        [read = sums.Reader(dy)](int64_t i, int64_t /*c*/, int64_t n)
            HWY_ATTR { return read(i, n); },
        [dy, mean, read = sums.Reader(x)](int64_t i, int64_t c, int64_t n)
            HWY_ATTR { return hn::Mul(Load(dy + i, n), hn::Sub(read(i, n), Load(mean + c, n))); });
    ForVectors(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec deviation = Deviation(Input(arguments, 4) + c, n, epsilon);
      const Vec sum = Quotient(Load(dscale + c, n), deviation);
      Store(sum, dscale + c, n);
      Store(Quotient(sum, deviation), slope + c);
      Store(Quotient(Load(Input(arguments, 2) + c, n), deviation), gain + c);
    });
    const float each = 1 / static_cast<float>(rows);
    FillRows(
        team, rows, channels, Output(arguments, 0), [=](int64_t i, int64_t c, int64_t n) HWY_ATTR {
          const Vec shared = hn::MulAdd(centred(i, c, n), Load(slope + c), Load(dshift + c, n));
          return hn::Mul(Load(gain + c), hn::NegMulAdd(shared, Splat(each), Load(dy + i, n)));
        });
  };
  return {run, 2 * (sums.scratch_floats() + padded)};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanSum);
HWY_EXPORT(PlanBatchNorm);
HWY_EXPORT(PlanBatchNormGrad);

Routine Plan(const op::Sum& /*sum*/, const Signature& signature, Team team) {
  return HWY_DYNAMIC_DISPATCH(PlanSum)(signature.inputs[0].shape, team);
}

Routine Plan(const op::BatchNorm& norm, const Signature& signature, Team team) {
  const Shape& x = signature.inputs[0].shape;
  return HWY_DYNAMIC_DISPATCH(PlanBatchNorm)(x[0], x[1], norm.epsilon, team);
}

Routine Plan(const op::BatchNormGrad& grad, const Signature& signature, Team team) {
  const Shape& x = signature.inputs[0].shape;
  return HWY_DYNAMIC_DISPATCH(PlanBatchNormGrad)(x[0], x[1], grad.norm.epsilon, team);
}

}  // namespace lionet::cpu
#endif
