// The plans of the ops that work along each row of a matrix: scores.cl and lrn.cl.
#include <algorithm>
#include <cmath>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

void AddScoreKernel(Source source, Planner& planner) {
  const int64_t rows = planner.input(0)[0];
  const int64_t classes = planner.input(0)[1];
  // A thread reads classes / lanes scores, and then one value from each lane.
  const int64_t most = planner.GroupSize(sizeof(float));
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(classes)));
  const int64_t lanes = std::min(most, FloorPowerOfTwo(root * 2));
  const int64_t group_rows = std::max<int64_t>(std::min<int64_t>(most, 64) / lanes, 1);
  source.Define("ROWS", rows).Define("CLASSES", classes).Define("LANES", lanes).Input("scores", 0);
  planner.AddGroups(source, CeilDiv(rows, group_rows), static_cast<int>(group_rows * lanes));
}

void AddLrnKernel(Source source, const op::Lrn& lrn, Planner& planner) {
  const Shape& x = planner.input(0);
  source.Define("CHANNELS", x[1])
      .Define("REACH", std::min(lrn.size / 2, x[1] - 1))
      .DefineFloat("BASE", lrn.k)
      .DefineFloat("GAIN", lrn.alpha / static_cast<float>(lrn.size))
      .DefineFloat("BETA", lrn.beta);
  planner.AddElementwise(source, x[0] * x[1], planner.Width(x[1], x[0] * x[1]));
}

}  // namespace

void PlanOp(const op::Softmax& /*softmax*/, Planner& planner) {
  AddScoreKernel(Source("softmax", {"scores"}).Define("WITH_LOSS", 0).Output("p", 0), planner);
}

void PlanOp(const op::SoftmaxLoss& /*loss*/, Planner& planner) {
  AddScoreKernel(Source("softmax", {"scores"})
                     .Define("WITH_LOSS")
                     .Input("labels", 1)
                     .Output("loss", 0)
                     .Output("p", 1),
                 planner);
}

void PlanOp(const op::LabelRank& /*rank*/, Planner& planner) {
  AddScoreKernel(Source("label_rank", {"scores"}).Input("labels", 1).Output("rank", 0), planner);
}

void PlanOp(const op::TopK& top, Planner& planner) {
  AddScoreKernel(Source("top_k", {"scores"}).Define("PLACES", top.k).Output("classes", 0), planner);
}

void PlanOp(const op::Lrn& lrn, Planner& planner) {
  AddLrnKernel(Source("lrn", {"lrn"}).Input("x", 0).Output("y", 0), lrn, planner);
}

void PlanOp(const op::LrnGrad& grad, Planner& planner) {
  AddLrnKernel(Source("lrn_grad", {"lrn"}).Input("dy", 0).Input("x", 1).Output("dx", 0), grad.lrn,
               planner);
}

}  // namespace lionet::kernels
