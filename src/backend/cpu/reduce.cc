// The ops that sum down columns: Sum and Moments.
//
// A long sum goes in three levels, which keeps its rounding error small: blocks of rows in
// registers, the blocks of a part, then the parts. The cuts follow from the shape alone.
#include "backend/cpu/targets.h"

#include <algorithm>

#include "backend/cpu/blocks.h"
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
  template <typename Number>
  auto Reader(const Number* x) const {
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
    const int64_t terms_a_line = std::ssize(sums) * (parts_ - 1) * kLine;
    team_.For(part_floats() / kLine, Team::kFarCost * terms_a_line, [&](Share lines) HWY_ATTR {
      const Share own = All(outer_ * inner_).From(lines.begin * kLine).First(lines.size() * kLine);
      for (size_t sum = 0; sum < sums.size(); ++sum) {
        for (int part = 1; part < parts_; ++part) {
          AddTo(part_of(sum, part) + own.begin, own.size(), sums[sum] + own.begin);
        }
      }
    });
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

// The sum of adjacent numbers, by halves.
float SumRun(Numbers x, int64_t count) {
  if (count > 64 * kLanes) {
    const int64_t half = RoundUp(count / 2, kLanes);
    return SumRun(x, half) + SumRun(x + half, count - half);
  }
  Vec sum = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR { sum = hn::Add(sum, Load(x + i, n)); });
  return SumOf(sum);
}

}  // namespace

Routine PlanSum(const Shape& shape, const Types& types, Team team) {
  if (shape[2] == 1) {
    return {[team, types, rows = shape[0], count = shape[1]](const Arguments& arguments) HWY_ATTR {
      team.For(rows, count, [&](Share share) HWY_ATTR {
        for (int64_t row = share.begin; row < share.end; ++row) {
          Output(arguments, 0)[row] = SumRun(types.Input(arguments, 0) + row * count, count);
        }
      });
    }};
  }
  const ColumnSums sums(shape[0], shape[1], shape[2], team);
  const auto run = [sums, types](const Arguments& arguments) HWY_ATTR {
    types.Input(arguments, 0).Visit([&](const auto* x) HWY_ATTR {
      sums.Run(Data(arguments.scratch), {Output(arguments, 0)},
               [read = sums.Reader(x)](int64_t i, int64_t /*column*/, int64_t n)
                   HWY_ATTR { return read(i, n); });
    });
  };
  return {run, sums.scratch_floats()};
}

// E[x^2] - mean^2 cancels when the mean is large, so both moments are taken about a first guess at
// the mean, from a few rows spread over x.
Routine PlanMoments(int64_t rows, int64_t channels, float epsilon, const Types& types, Team team) {
  const ColumnSums sums(1, rows, channels, team);
  const int64_t padded = RoundUp(channels, kLine);
  const auto run = [=](const Arguments& arguments) HWY_ATTR {
    const Numbers rows_of_x = types.Input(arguments, 0);
    float* mean = Output(arguments, 0);
    float* variance = Output(arguments, 1);
    float* scratch = Data(arguments.scratch);
    float* guess = scratch + 2 * sums.scratch_floats();
    const int64_t samples = std::min<int64_t>(rows, 32);
    team.For(padded / kLanes, Team::kFarCost * samples * kLanes, [&](Share vectors) HWY_ATTR {
      for (int64_t c = vectors.begin * kLanes; c < std::min(vectors.end * kLanes, channels);
           c += kLanes) {
        Vec sum = Splat(0);
        // An odd step, so that the rows are not all the same corner of their images.
        for (int64_t i = 0; i < samples; ++i) {
          sum = hn::Add(
              sum, Load(rows_of_x + i * ((rows / samples - 1) | 1) * channels + c, channels - c));
        }
        Store(Quotient(sum, Splat(static_cast<float>(samples))), guess + c);
      }
    });
    rows_of_x.Visit([&](const auto* x) HWY_ATTR {
      sums.Run(
          scratch, {mean, variance},
          [guess, read = sums.Reader(x)](int64_t i, int64_t c, int64_t n)
              HWY_ATTR { return hn::Sub(read(i, n), Load(guess + c)); },
          [=](int64_t i, int64_t c, int64_t n) HWY_ATTR {
            const Vec centred = hn::Sub(Load(x + i, n), Load(guess + c));
            return hn::Mul(centred, centred);
          });
    });
    ForVectors(channels, [&](int64_t c, int64_t n) HWY_ATTR {
      const Vec count = Splat(static_cast<float>(rows));
      const Vec miss = Quotient(Load(mean + c, n), count);
      const Vec spread = hn::NegMulAdd(miss, miss, Quotient(Load(variance + c, n), count));
      Store(hn::Add(Load(guess + c), miss), mean + c, n);
      Store(hn::IfThenZeroElse(hn::Lt(spread, Splat(0)), spread), variance + c, n);
      const Vec deviation = Root(hn::Add(Load(variance + c, n), Splat(epsilon)));
      Store(Quotient(Splat(1), deviation), Output(arguments, 2) + c, n);
    });
  };
  return {run, 2 * sums.scratch_floats() + padded};
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(PlanSum);
HWY_EXPORT(PlanMoments);

Routine Plan(const op::Sum& /*sum*/, const Signature& signature, Team team) {
  const Shape& x = signature.inputs[0].shape;
  if (x[0] > 1 || x[2] == 1) return HWY_DYNAMIC_DISPATCH(PlanSum)(x, Types(signature), team);
  // Such a sum may be folded into a Map, and has the same bits if it is not.
  return Plan(op::Map{x, {{{.op = Operator::kLoad}}, {}, {0}}, 1, x[2]}, signature, team);
}

Routine Plan(const op::Moments& moments, const Signature& signature, Team team) {
  const Shape& x = signature.inputs[0].shape;
  return HWY_DYNAMIC_DISPATCH(PlanMoments)(x[0], x[1], moments.epsilon, Types(signature), team);
}

}  // namespace lionet::cpu
#endif
