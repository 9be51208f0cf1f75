// The plans of the ops that work along each row of a matrix: scores.cl, layer_norm.cl and
// lrn.cl.
#include <algorithm>
#include <cmath>

#include "backend/kernels/ops.h"
#include "base/arithmetic.h"

namespace lionet::kernels {
namespace {

// For a kernel that follows rows.cl, on the rows of input 0.
void AddRowKernel(Source source, Planner& planner) {
  const int64_t rows = planner.input(0)[0];
  const int64_t length = planner.input(0)[1];
  // A thread reads length / lanes elements, and then one value from each lane.
  const int64_t most = planner.GroupSize(sizeof(float));
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  // Many rows fill the device with few lanes each.
  constexpr int64_t kThreadsAUnit = 8192;
  const int64_t enough =
      std::max<int64_t>(64, kThreadsAUnit * planner.limits().compute_units / rows);
  const int64_t lanes = std::min(most, FloorPowerOfTwo(std::min(root * 2, enough)));
  const int64_t group_rows = std::max<int64_t>(std::min<int64_t>(most, 64) / lanes, 1);
  source.Define("ROWS", rows)
      .Define("LENGTH", length)
      .Define("LANES", lanes)
      .Define("WIDTH",
              std::min<int64_t>(planner.Widest(length), FloorPowerOfTwo(CeilDiv(length, lanes))));
  planner.AddGroups(source, CeilDiv(rows, group_rows), static_cast<int>(group_rows * lanes));
}

Source ScoreSource(std::string_view entry) {
  return Source(entry, {"rows", "scores"}).Input("scores", 0);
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
  AddRowKernel(ScoreSource("softmax").Output("p", 0), planner);
}

void PlanOp(const op::SoftmaxLoss& loss, Planner& planner) {
  Source source = ScoreSource("softmax_loss").Input("labels", 1);
  source.Output("loss", 0).Output("peaks", 1).Output("totals", 2);
  if (loss.smoothing > 0) source.DefineFloat("SMOOTHING", loss.smoothing);
  AddRowKernel(source, planner);
}

void PlanOp(const op::LabelRank& /*rank*/, Planner& planner) {
  AddRowKernel(ScoreSource("label_rank").Input("labels", 1).Output("rank", 0), planner);
}

void PlanOp(const op::TopK& top, Planner& planner) {
  AddRowKernel(ScoreSource("top_k").Define("PLACES", top.k).Output("classes", 0), planner);
}

void PlanOp(const op::LayerNorm& norm, Planner& planner) {
  AddRowKernel(Source("layer_norm", {"rows", "layer_norm"})
                   .DefineFloat("EPSILON", norm.epsilon)
                   .Define("CENTERS", norm.centers ? 1 : 0)
                   .Input("x", 0)
                   .Input("scale", 1)
                   .Input("shift", 2)
                   .Output("y", 0)
                   .Output("mean", 1)
                   .Output("gain", 2),
               planner);
}

void PlanOp(const op::LayerNormGrad& /*grad*/, Planner& planner) {
  AddRowKernel(Source("layer_norm_grad", {"rows", "layer_norm"})
                   .Input("dy", 0)
                   .Input("x", 1)
                   .Input("scale", 2)
                   .Input("mean", 3)
                   .Input("gain", 4)
                   .Output("levels", 0)
                   .Output("slopes", 1),
               planner);
}

void PlanOp(const op::Lrn& lrn, Planner& planner) {
  AddLrnKernel(Source("lrn", {"lrn"}).Input("x", 0).Output("y", 0), lrn, planner);
}

void PlanOp(const op::LrnGrad& grad, Planner& planner) {
  AddLrnKernel(Source("lrn_grad", {"lrn"}).Input("dy", 0).Input("x", 1).Output("dx", 0), grad.lrn,
               planner);
}

}  // namespace lionet::kernels
