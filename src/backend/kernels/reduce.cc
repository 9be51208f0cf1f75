// The plans of the ops that add up columns with reduce.cl.
#include <algorithm>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

// Enough threads on a compute unit to keep its share of the memory system busy.
constexpr int64_t kThreadsAUnit = 2048;
// A second launch takes about as long as a thread needs for this many terms.
constexpr int64_t kTermsALaunch = 32;
// Fewer terms are not worth a thread of their own.
constexpr int64_t kFewestTerms = 4;
// A longer chain of additions loses too many digits.
constexpr int64_t kMostTerms = 1024;
constexpr int64_t kWarp = 32;

// One launch, and another over its partial sums if it splits the rows. `partials` is where those
// lie, for the second launch, and negative for the first.
void AddStage(const Source& terms, const Reduction& reduction, int64_t partials, Planner& planner) {
  const int64_t rows = reduction.rows;
  const int width = planner.Widest(reduction.run);
  const int64_t most = planner.GroupSize(int64_t{sizeof(float)} * reduction.sums * width);
  const int64_t across = reduction.columns / width;
  const int64_t wanted_down = CeilDiv(kThreadsAUnit * planner.limits().compute_units, across);

  // A group reads at least a 32-byte sector of a row, and a whole line where that leaves it enough
  // threads down the rows to finish in one launch, or cannot finish in one anyway.
  const auto lanes_for = [&](int64_t words) {
    const int64_t elements = width > 4 ? 2 * words : words;
    return std::min(most, CeilPowerOfTwo(std::min(reduction.run, elements) / width));
  };
  const auto finishes = [&](int64_t lanes) { return rows <= most / lanes * kTermsALaunch; };
  const bool narrow = partials >= 0 || (!finishes(lanes_for(32)) && finishes(lanes_for(8)));
  int64_t slots = std::min(most / lanes_for(narrow ? 8 : 32),
                           CeilPowerOfTwo(std::min(wanted_down, CeilDiv(rows, kFewestTerms))));
  int64_t lanes = std::min(most / slots, CeilPowerOfTwo(across));
  if (const int64_t runs = reduction.run / width; !narrow && runs % lanes != 0 && most >= kWarp &&
                                                  lanes * slots == most && lanes <= kWarp &&
                                                  runs > 1) {
    // Blocks of equal width leave no lane idle, and read whole rows where they can.
    lanes = CeilDiv(runs, CeilDiv(runs, kWarp));
    slots = most / lanes;
  }

  const int64_t chain = CeilDiv(rows, slots);
  int64_t splits = 1;
  if (partials < 0 && chain > kTermsALaunch) {
    splits = std::clamp<int64_t>(wanted_down / slots, 1, chain / (2 * kFewestTerms));
    splits = std::max(splits, CeilDiv(chain, kMostTerms));
  }

  Source source = terms;
  source.Define("UNROLL", reduction.unroll);
  source.Define("ROWS", rows)
      .Define("COLUMNS", reduction.columns)
      .Define("SUMS", reduction.sums)
      .Define("WIDTH", width)
      .Define("LANES", lanes)
      .Define("SPLITS", splits)
      .Define("FROM_PARTIALS", partials >= 0 ? 1 : 0);
  if (splits > 1) partials = planner.ReserveScratch(splits * reduction.sums * reduction.columns);
  if (partials >= 0) source.Scratch("partials", partials);
  planner.AddGroups(source, CeilDiv(across, lanes) * splits, static_cast<int>(lanes * slots));
  if (splits > 1) {
    AddStage(terms, {splits, reduction.columns, reduction.run, reduction.sums}, partials, planner);
  }
}

}  // namespace

void AddReduction(const Source& terms, const Reduction& reduction, Planner& planner) {
  AddStage(terms, reduction, -1, planner);
}

void FinishReduction(const Source& terms, const Reduction& reduction, int64_t partials,
                     Planner& planner) {
  AddStage(terms, reduction, partials, planner);
}

void PlanOp(const op::Sum& /*sum*/, Planner& planner) {
  const Shape& x = planner.input(0);
  AddReduction(Source("reduce", {"sum", "reduce"})
                   .Define("TERMS", x[1])
                   .Define("INNER", x[2])
                   .Input("x", 0)
                   .Output("y", 0),
               {x[1], x[0] * x[2], x[2]}, planner);
}

void PlanOp(const op::Moments& moments, Planner& planner) {
  const Shape& x = planner.input(0);
  AddReduction(Source("reduce", {"moments", "reduce"})
                   .Define("SAMPLES", x[0])
                   .Define("CHANNELS", x[1])
                   .DefineFloat("EPSILON", moments.epsilon)
                   .Input("x", 0)
                   .Output("mean", 0)
                   .Output("variance", 1)
                   .Output("gain", 2),
               {x[0], x[1], x[1], 2}, planner);
}

}  // namespace lionet::kernels
