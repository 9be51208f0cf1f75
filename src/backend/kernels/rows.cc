// The plans of the ops that work along each row of a matrix: scores.cl, layer_norm.cl and
// lrn.cl.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backend/kernels/epilogue.h"
#include "backend/kernels/ops.h"
#include "base/arithmetic.h"
#include "base/dtype.h"

namespace lionet::kernels {
namespace {

// How the threads of a kernel that follows rows.cl share a matrix.
struct RowTiling {
  RowTiling(const TensorType& matrix, const Planner& planner)
      : rows(matrix.shape[0]), length(matrix.shape[1]), is_narrow(IsNarrow(matrix.dtype)) {
    // A thread reads length / lanes elements, and then at most one value from each lane.
    const int64_t most = planner.GroupSize(sizeof(float));
    const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
    // Many rows fill the device with few lanes each, and are worth large groups.
    constexpr int64_t kThreadsAUnit = 8192;
    const int64_t enough = kThreadsAUnit * planner.limits().compute_units / rows;
    lanes = std::min(most, FloorPowerOfTwo(std::min(root * 2, std::max<int64_t>(64, enough))));
    width = static_cast<int>(
        std::min<int64_t>(planner.Widest(length), FloorPowerOfTwo(CeilDiv(length, lanes))));
    if (enough < lanes) {
      constexpr int64_t kRunsAThread = 3;
      width = planner.Widest(length);
      lanes = std::min(lanes, CeilPowerOfTwo(CeilDiv(length / width, kRunsAThread)));
    }
    group_rows = std::max<int64_t>(std::min<int64_t>(most, enough < 64 ? 128 : 64) / lanes, 1);
  }

  int64_t runs() const { return CeilDiv(length, lanes * width); }
  // Whether a thread keeps its runs in registers.
  bool holds() const { return runs() * width <= 32; }

  void Add(Source source, Planner& planner) const {
    if (holds()) source.Define("HELD", runs());
    source.Define("NARROW_ROWS", is_narrow ? 1 : 0);
    source.Define("ROWS", rows)
        .Define("LENGTH", length)
        .Define("LANES", lanes)
        .Define("WIDTH", width);
    planner.AddGroups(source, CeilDiv(rows, group_rows), static_cast<int>(group_rows * lanes));
  }

  int64_t rows;
  int64_t length;
  bool is_narrow;
  int64_t lanes;
  int width;
  int64_t group_rows;
};

// On the rows of input 0.
void AddRowKernel(Source source, Planner& planner) {
  RowTiling(planner.signature().inputs[0], planner).Add(source.Input("matrix", 0), planner);
}

Source ScoreSource(std::string_view entry) { return {entry, {"rows", "scores"}}; }

Source LossSource(const op::SoftmaxLoss& loss) {
  Source source = ScoreSource("softmax_loss").Input("labels", 1);
  source.Output("loss", 0).Output("peaks", 1).Output("totals", 2);
  if (loss.smoothing > 0) source.DefineFloat("SMOOTHING", loss.smoothing);
  return source;
}

// The op's own inputs and outputs are the kernel's from these on.
Source& NormOperands(Source& source, const op::LayerNorm& norm, int input, int output) {
  return source.DefineFloat("EPSILON", norm.epsilon)
      .Define("CENTERS", norm.centers ? 1 : 0)
      .Input("scale", input + 1)
      .Input("shift", input + 2)
      .Output("y", output)
      .Output("mean", output + 1)
      .Output("gain", output + 2);
}

Source& NormGradInputs(Source& source) {
  return source.Input("dy", 0)
      .Input("matrix", 1)
      .Input("scale", 2)
      .Input("mean", 3)
      .Input("gain", 4);
}

// A Map, and then a norm or a softmax of its result.
bool AddMapAndRows(const Chain& chain, Planner& planner) {
  const auto* map = std::get_if<op::Map>(&chain.first.op);
  const auto* norm = std::get_if<op::LayerNorm>(&chain.second.op);
  if (map == nullptr || map->sums > 0 || chain.results.size() > 1 || !chain.results.contains(0) ||
      (norm == nullptr && !std::holds_alternative<op::Softmax>(chain.second.op))) {
    return false;
  }
  const auto inputs = static_cast<int>(chain.first.inputs.size());
  const auto outputs = static_cast<int>(chain.first.outputs.size());
  Source source = norm != nullptr ? Source("layer_norm", {"random", "map", "rows", "layer_norm"})
                                  : Source("softmax", {"random", "map", "rows", "scores"});
  norm != nullptr ? NormOperands(source, *norm, inputs, outputs) : source.Output("p", outputs);
  const RowTiling tiling(chain.second.inputs[0], planner);
  const int mapped = chain.results.at(0);
  PlacedMap placed(chain.first);
  if (tiling.holds() && !chain.kept.contains(mapped)) placed.outputs[mapped].reset();
  DefineMap(placed, {tiling.width, tiling.length}, source);
  tiling.Add(source.Define("MAPPED", mapped).DefineText("matrix", fmt::format("out{}", mapped)),
             planner);
  return true;
}

bool AddNormGradAndMap(const Chain& chain, Planner& planner) {
  if (!std::holds_alternative<op::LayerNormGrad>(chain.first.op) || !chain.kept.empty())
    return false;
  const int64_t rows = planner.input(0)[0];
  const int64_t length = planner.input(0)[1];
  const std::optional<Epilogue> epilogue = Epilogue::Of(chain, rows, length);
  // A piece takes some 60 registers.
  constexpr int64_t kMostPieces = 3;
  const int width = planner.Widest(length);
  const int64_t group = planner.GroupSize(sizeof(float) * width);
  const int64_t fewest_lanes = CeilPowerOfTwo(CeilDiv(length / width, kMostPieces));
  if (!epilogue || fewest_lanes > group) return false;
  const int64_t lanes =
      std::min(group, std::max(fewest_lanes, std::min<int64_t>(4, CeilPowerOfTwo(length / width))));
  const int64_t pieces = CeilDiv(length / width, lanes);
  const int64_t groups =
      std::min(CeilDiv(rows, group / lanes),
               planner.limits().compute_units * (pieces < kMostPieces ? 2 : int64_t{1}));
  Source source("layer_norm_grad_and_map", {"random", "map", "epilogue", "rows", "layer_norm"});
  NormGradInputs(source).Define("ROWS", rows).Define("LENGTH", length).Define("LANES", lanes);
  source.Define("PIECES", pieces).Define("GROUPS", groups);
  epilogue->Define(width, {{0, "level"}, {1, "slope"}},
                   {{0, "gradient[piece][lane]"}, {1, "value[piece][lane]"}}, source);
  epilogue->Launch(source, groups, static_cast<int>(group), groups, planner);
  return true;
}

bool AddLossAndRank(const Chain& chain, Planner& planner) {
  const auto* loss = std::get_if<op::SoftmaxLoss>(&chain.first.op);
  if (loss == nullptr || !std::holds_alternative<op::LabelRank>(chain.second.op) ||
      !chain.results.empty() || chain.first.inputs[0] != chain.second.inputs[0]) {
    return false;
  }
  AddRowKernel(LossSource(*loss).Define("RANKS").Input("ranked_labels", 3).Output("rank", 3),
               planner);
  return true;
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
  AddRowKernel(LossSource(loss), planner);
}

void PlanOp(const op::LabelRank& /*rank*/, Planner& planner) {
  AddRowKernel(ScoreSource("label_rank").Input("labels", 1).Output("rank", 0), planner);
}

void PlanOp(const op::TopK& top, Planner& planner) {
  AddRowKernel(ScoreSource("top_k").Define("PLACES", top.k).Output("classes", 0), planner);
}

void PlanOp(const op::LayerNorm& norm, Planner& planner) {
  Source source("layer_norm", {"rows", "layer_norm"});
  AddRowKernel(NormOperands(source, norm, 0, 0), planner);
}

void PlanOp(const op::LayerNormGrad& /*grad*/, Planner& planner) {
  Source source("layer_norm_grad", {"rows", "layer_norm"});
  NormGradInputs(source).Output("levels", 0).Output("slopes", 1);
  RowTiling(planner.signature().inputs[0], planner).Add(source, planner);
}

void AddRowSums(const PlacedMap& placed, int64_t rows, int64_t length, Planner& planner) {
  Source source("row_sums", {"random", "map", "rows"});
  const RowTiling tiling({{rows, length}}, planner);
  DefineMap(placed, {tiling.width, length}, source);
  tiling.Add(source, planner);
}

bool AddRowChain(const Chain& chain, Planner& planner) {
  return AddMapAndRows(chain, planner) || AddNormGradAndMap(chain, planner) ||
         AddLossAndRank(chain, planner);
}

void PlanOp(const op::Lrn& lrn, Planner& planner) {
  AddLrnKernel(Source("lrn", {"lrn"}).Input("x", 0).Output("y", 0), lrn, planner);
}

void PlanOp(const op::LrnGrad& grad, Planner& planner) {
  AddLrnKernel(Source("lrn_grad", {"lrn"}).Input("dy", 0).Input("x", 1).Output("dx", 0), grad.lrn,
               planner);
}

}  // namespace lionet::kernels
