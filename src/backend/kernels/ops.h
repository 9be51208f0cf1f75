// The plan of each op, by the file that makes it.
#pragma once

#include "backend/kernels/planner.h"

namespace lionet::kernels {

// map.cc
void PlanOp(const op::Map& map, Planner& planner);
// Like all plans of chains, this returns false, and adds nothing, for a chain of another kind.
bool AddSummedMap(const Chain& chain, Planner& planner);

// movement.cc
void PlanOp(const op::Transpose& transpose, Planner& planner);
void PlanOp(const op::Slice& slice, Planner& planner);
void PlanOp(const op::Concat& concat, Planner& planner);
void PlanOp(const op::Gather& gather, Planner& planner);
void PlanOp(const op::GatherGrad& grad, Planner& planner);
void PlanOp(const op::Crop& crop, Planner& planner);
void PlanOp(const op::Resample& resample, Planner& planner);
void PlanOp(const op::Rotate& rotate, Planner& planner);
void PlanOp(const op::Widen& widen, Planner& planner);

// reduce.cc
void PlanOp(const op::Sum& sum, Planner& planner);
void PlanOp(const op::Moments& moments, Planner& planner);

// What reduce.cl adds up.
struct Reduction {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t run = 1;  // How many columns in a row lie side by side.
  int sums = 1;
  int unroll = 8;  // How many rows a thread loads together.
};
// `terms` ends with reduce.cl, and its entry is "reduce".
void AddReduction(const Source& terms, const Reduction& reduction, Planner& planner);
// Its second launch alone, over the partial sums [rows, sums, columns] at `partials` in the
// scratch.
void FinishReduction(const Source& terms, const Reduction& reduction, int64_t partials,
                     Planner& planner);

// rows.cc
// The Map's one sum is of each row of its elements.
struct PlacedMap;
void AddRowSums(const PlacedMap& placed, int64_t rows, int64_t length, Planner& planner);
bool AddRowChain(const Chain& chain, Planner& planner);
void PlanOp(const op::Softmax& softmax, Planner& planner);
void PlanOp(const op::SoftmaxLoss& loss, Planner& planner);
void PlanOp(const op::LabelRank& rank, Planner& planner);
void PlanOp(const op::TopK& top, Planner& planner);
void PlanOp(const op::LayerNorm& norm, Planner& planner);
void PlanOp(const op::LayerNormGrad& grad, Planner& planner);
void PlanOp(const op::Lrn& lrn, Planner& planner);
void PlanOp(const op::LrnGrad& grad, Planner& planner);

// window.cc
void PlanOp(const op::Pool& pool, Planner& planner);
void PlanOp(const op::PoolGrad& grad, Planner& planner);
void PlanOp(const op::Conv& conv, Planner& planner);
void PlanOp(const op::ConvGradInput& grad, Planner& planner);
void PlanOp(const op::ConvGradWeight& grad, Planner& planner);

// attention.cc
void PlanOp(const op::Attention& attention, Planner& planner);
void PlanOp(const op::AttentionGrad& grad, Planner& planner);

// solve.cc
void PlanOp(const op::Solve& solve, Planner& planner);

// gemm.cc
void PlanOp(const op::MatMul& product, Planner& planner);

}  // namespace lionet::kernels
