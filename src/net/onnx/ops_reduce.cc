// ONNX's reductions, softmaxes and losses.
#include <algorithm>

#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

Array Greatest(const Array& x, const Axes& axes) { return Reduce(Operator::kMax, x, axes); }
Array Least(const Array& x, const Axes& axes) { return Reduce(Operator::kMin, x, axes); }
Array Multiplied(const Array& x, const Axes& axes) { return Reduce(Operator::kMultiply, x, axes); }
Array SumOfSizes(const Array& x, const Axes& axes) { return Sum(Abs(x), axes); }
Array SumOfSquares(const Array& x, const Axes& axes) { return Sum(x * x, axes); }
Array LogSum(const Array& x, const Axes& axes) { return Log(Sum(x, axes)); }

// At 0 its gradient is 0, as in PyTorch.
Array Length(const Array& x, const Axes& axes) {
  const Array squares = SumOfSquares(x, axes);
  const Array zero = Equal(squares, 0);
  return Select(zero, 0, Sqrt(Select(zero, 1, squares)));
}

// Finite, so that a row of -infinity gives no NaN.
Array Peak(const Array& x, const Axes& axes) { return Max(Greatest(StopGradient(x), axes), -3e38); }

Array LogSumExp(const Array& x, const Axes& axes) {
  const Array peak = Peak(x, axes);
  return LogSum(Exp(x - peak), axes) + peak;
}

Array LogSoftmax(Graph& /*graph*/, const Array& x, int axis) {
  const Array shifted = x - Peak(x, {axis});
  return shifted - LogSum(Exp(shifted), {axis});
}

Array Without(const Array& x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.size(axis));
  }
  return Reshape(x, shape);
}

template <Array (*kReduce)(const Array&, const Axes&)>
Array ReduceOp(const Call& c) {
  Axes axes = CheckedAxes(c.IntsOrInput("axes", 1), c[0].rank());
  if (axes.empty() && !c.Flag("noop_with_empty_axes")) axes = AxesFrom(0, c[0].rank());
  const Array y = kReduce(c[0], axes);
  return c.Flag("keepdims", true) ? y : Without(y, axes);
}

// The first place along the axis, or the last, at which x is greatest.
Array ArgMax(const Array& x, int axis, bool last) {
  const Array fixed = StopGradient(x);
  const Array best = Equal(fixed, Greatest(fixed, {axis}));
  const Array places = Iota(x.size(axis), x.rank() - 1 - axis);
  return last ? Greatest(Select(best, places, 0), {axis})
              : Least(Select(best, places, static_cast<double>(x.size(axis) - 1)), {axis});
}

template <bool kGreatest>
Array ArgOp(const Call& c) {
  const Array y = ArgMax(kGreatest ? c[0] : -c[0], c.Axis(0), c.Flag("select_last_index"));
  return c.Flag("keepdims", true) ? y : Without(y, {c.Axis(0)});
}

Array Hardmax(Graph& /*graph*/, const Array& x, int axis) {
  return Cast(Equal(ArgMax(x, axis, false), Iota(x.size(axis), x.rank() - 1 - axis)), x.type);
}

// Before opset 13, all axes from `axis` on count as one.
template <Array (*kFunction)(Graph&, const Array&, int)>
Array SoftmaxOp(const Call& c) {
  if (c.context.opset >= 13) return kFunction(c.context.graph, c[0], c.Axis(-1));
  Shape shape = c[0].shape();
  shape.resize(c.Axis(1));
  shape.push_back(-1);
  return Reshape(kFunction(c.context.graph, Reshape(c[0], shape), c.Axis(1)), c[0].shape());
}

// Each round adds the sums from twice as far back.
Array CumSum(const Call& c) {
  const int axis = CheckedAxis(IntegersOf(c[1]).at(0), c[0].rank());
  const auto shifted = [&](const Array& x, int64_t by) {
    return c.Flag("reverse") ? Pad(x, axis, -by, by, 0) : Pad(x, axis, by, -by, 0);
  };
  Array y = c.Flag("exclusive") ? shifted(c[0], 1) : c[0];
  for (int64_t by = 1; by < y.size(axis); by *= 2) y = y + shifted(y, by);
  return y;
}

// Log-probabilities [N, C, S...], with the node's labels [N, S...] and any weights [C].
Array NegativeLogLikelihood(const Call& c, const Array& logs) {
  const Array& labels = c[1];
  const Array counts = c.Find("ignore_index") != nullptr
                           ? Not(Equal(labels, static_cast<double>(c.Int("ignore_index", 0))))
                           : Broadcast(1, labels.shape());
  const Array known = Select(counts, labels, 0);
  const Array weights = Select(counts, c.Has(2) ? Take(c[2], 0, known) : Cast(1, logs.type), 0);
  const Array own = TakeAlong(logs, 1, Reshape(known, WithSize(logs.shape(), 1, 1)));
  Array losses = Select(counts, -Reshape(own, labels.shape()) * weights, 0);
  const std::string reduction = c.Text("reduction", "mean");
  if (reduction == "none") return losses;
  const Axes all = AxesFrom(0, losses.rank());
  return Reshape(reduction == "sum" ? Sum(losses, all) : Sum(losses, all) / Sum(weights, all), {});
}

Arrays SoftmaxCrossEntropyLoss(const Call& c) {
  const Array logs = LogSoftmax(c.context.graph, c[0], CheckedAxis(1, c[0].rank()));
  return {NegativeLogLikelihood(c, logs), logs};
}

Array LpNormalization(const Call& c) {
  const Array size = (c.Int("p", 2) == 1 ? SumOfSizes : Length)(c[0], {c.Axis(-1)});
  return c[0] / Select(Equal(size, 0), 1, size);
}

const Registration<Rule> kReduceOps[] = {
    {{"ArgMax"}, {ArgOp<true>}},
    {{"ArgMin"}, {ArgOp<false>}},
    {{"CumSum"}, {CumSum, "-c"}},
    {{"GlobalAveragePool"}, {[](const Call& c) { return Mean(c[0], AxesFrom(2, c[0].rank())); }}},
    {{"GlobalMaxPool"}, {[](const Call& c) { return Greatest(c[0], AxesFrom(2, c[0].rank())); }}},
    {{"Hardmax"}, {SoftmaxOp<Hardmax>}},
    {{"LogSoftmax"}, {SoftmaxOp<LogSoftmax>}},
    {{"LpNormalization"}, {LpNormalization}},
    {{"NegativeLogLikelihoodLoss"}, {[](const Call& c) { return NegativeLogLikelihood(c, c[0]); }}},
    {{"ReduceL1"}, {ReduceOp<SumOfSizes>, "-c"}},
    {{"ReduceL2"}, {ReduceOp<Length>, "-c"}},
    {{"ReduceLogSum"}, {ReduceOp<LogSum>, "-c"}},
    {{"ReduceLogSumExp"}, {ReduceOp<LogSumExp>, "-c"}},
    {{"ReduceMax"}, {ReduceOp<Greatest>, "-c"}},
    {{"ReduceMean"}, {ReduceOp<Mean>, "-c"}},
    {{"ReduceMin"}, {ReduceOp<Least>, "-c"}},
    {{"ReduceProd"}, {ReduceOp<Multiplied>, "-c"}},
    {{"ReduceSum"}, {ReduceOp<Sum>, "-c"}},
    {{"ReduceSumSquare"}, {ReduceOp<SumOfSquares>, "-c"}},
    {{"Softmax"}, {SoftmaxOp<Softmax>}},
    {{"SoftmaxCrossEntropyLoss"}, {SoftmaxCrossEntropyLoss}},
};

}  // namespace

Array Softmax(Graph& graph, const Array& x, int axis) {
  return AlongRows(graph, x, axis, lionet::Softmax);
}

}  // namespace lionet::onnx
