// ONNX's normalisations, and the layer norms and RMS norms that exporters spell out.
#include <algorithm>

#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// Over the axes from `axis` on or, if it is `alone`, over that one. `scale` and `shift` broadcast.
struct Norm {
  Array x;
  int axis = 0;
  bool alone = false;
  double epsilon = 0;
  bool centers = true;  // Otherwise it is an RMS norm.
  std::optional<Array> scale{};
  std::optional<Array> shift{};
};

// The shape of x, with 1 for each axis that is not normalised.
Shape NormalizedShape(const Norm& norm) {
  Shape shape = norm.x.shape();
  for (int axis = 0; axis < norm.x.rank(); ++axis) {
    if (axis < norm.axis || (norm.alone && axis > norm.axis)) shape[axis] = 1;
  }
  return shape;
}

Array Normalize(Graph& graph, const Norm& norm) {
  const Shape features = NormalizedShape(norm);
  const int64_t width = Product(features);
  const auto is_by_feature = [&](const std::optional<Array>& x) {
    return !x || (x->groups() == 1 && BroadcastShape(x->shape(), features) == features);
  };
  if (!is_by_feature(norm.scale) || !is_by_feature(norm.shift)) {
    const Array z = Normalize(graph, {norm.x, norm.axis, norm.alone, norm.epsilon, norm.centers});
    return z * norm.scale.value_or(1) + norm.shift.value_or(0);
  }
  if (norm.shift && !norm.centers) {
    Norm unshifted = norm;
    unshifted.shift.reset();
    return Normalize(graph, unshifted) + *norm.shift;
  }
  const auto vector = [&](const Array& x) { return Dense(graph, Broadcast(x, features), {width}); };
  const Value scale = vector(norm.scale.value_or(1));
  const auto shift = norm.shift ? std::optional(vector(*norm.shift)) : std::nullopt;
  Shape merged = norm.x.shape();
  if (!norm.alone) merged.resize(norm.axis + 1);
  merged[norm.axis] = width;
  const Array y = AlongRows(graph, Reshape(norm.x, merged), norm.axis, [&](Value rows) {
    const auto epsilon = static_cast<float>(norm.epsilon);
    return norm.centers ? LayerNorm(rows, scale, shift, epsilon) : RmsNorm(rows, scale, epsilon);
  });
  return Reshape(y, norm.x.shape());
}

struct Moments {
  Moments(const Array& x, const Axes& axes)
      : mean(Mean(x, axes)), centered(x - mean), variance(Mean(centered * centered, axes)) {}

  Array Standardized(double epsilon) const { return centered / Sqrt(variance + epsilon); }

  Array mean;
  Array centered;
  Array variance;
};

// The variance that is kept is the unbiased one, as in PyTorch.
Arrays BatchNormalization(const Call& c) {
  Context& context = c.context;
  const Array& x = c[0];
  const double epsilon = c.Float("epsilon", 1e-5);
  const double momentum = c.Float("momentum", 0.9);
  const Array mean = ByChannel(c[3], x);
  const Array variance = ByChannel(c[4], x);
  const auto running = context.statistics.find(c.inputs[3]->name);
  bool trains = c.Flag("training_mode") || c.Wants(1);
  const bool runs = running != context.statistics.end();
  if (runs) {
    trains = (trains || context.batch_statistics) && context.training && !running->second.frozen;
  }
  if (!trains) {
    const Array gain = ByChannel(c[1], x) / Sqrt(variance + epsilon);
    return {(x - mean) * gain + ByChannel(c[2], x), c[3], c[4], c[3], c[4]};
  }
  // Without running statistics, the first axis need not be the batch, so each group is on its own.
  if (!runs) {
    Axes others = AxesFrom(0, x.rank());
    std::erase(others, 1);
    const Moments own(x, others);
    const Array next_mean = c[3] * momentum + Reshape(own.mean, {-1}) * (1 - momentum);
    return {own.Standardized(epsilon) * ByChannel(c[1], x) + ByChannel(c[2], x), next_mean,
            c[4] * momentum + Reshape(own.variance, {-1}) * (1 - momentum)};
  }
  if (context.padded) {
    throw BadInput("in training, each micro-batch must be a multiple of the graph's fixed batch");
  }
  Arrays moved;
  const auto track = [&](size_t input, Value sample, float correction) {
    const Array own(x.type, {x.size(1)}, sample);
    moved.push_back(c[input] * momentum + own * (1 - momentum));
    if (!context.statistics.contains(c.inputs[input]->name)) return;
    Statistic& statistic = context.statistics.at(c.inputs[input]->name);
    const Value added = correction == 1 ? sample : sample * correction;
    statistic.kept *= momentum;
    // A norm that is called several times moves its statistics each time.
    const auto share = static_cast<float>((1 - momentum) / (1 - statistic.kept));
    statistic.added = statistic.added ? *statistic.added * (1 - share) + added * share : added;
  };
  const Array y = AlongRows(context.graph, x, 1, [&](Value rows) {
    const Normalized batch = BatchNorm(rows, Weights(context.graph, c[1]),
                                       Weights(context.graph, c[2]), static_cast<float>(epsilon));
    const auto count = static_cast<float>(Product(WithSize(Ungrouped(x).shape(), 2, 1)));
    track(3, batch.mean, 1);
    track(4, batch.variance, count / std::max(count - 1, 1.0F));
    return batch.output;
  });
  return {y, moved[0], moved[1], moved[0], moved[1]};
}

Array InstanceNormalization(const Call& c) {
  const Moments moments(c[0], AxesFrom(2, c[0].rank()));
  return moments.Standardized(c.Float("epsilon", 1e-5)) * ByChannel(c[1], c[0]) +
         ByChannel(c[2], c[0]);
}

// The scale and shift are for each channel or, before opset 21, for each group.
Array GroupNormalization(const Call& c) {
  const Array& x = c[0];
  const Moments moments(Reshape(x, {x.size(0), c.Int("num_groups", 1), -1}), {2});
  const Array z =
      Reshape(moments.Standardized(c.Float("epsilon", 1e-5)), {x.size(0), c[1].elements(), -1});
  return Reshape(z * ByChannel(c[1], z) + ByChannel(c[2], z), x.shape());
}

Arrays LayerNormalization(const Call& c) {
  const double epsilon = c.Float("epsilon", 1e-5);
  const Array y =
      Normalize(c.context.graph, {c[0], c.Axis(-1), false, epsilon, true, c[1], c.Optional(2)});
  if (!c.Wants(1) && !c.Wants(2)) return {y};
  const Moments moments(c[0], AxesFrom(c.Axis(-1), c[0].rank()));
  return {y, moments.mean, 1 / Sqrt(moments.variance + epsilon)};
}

Array RmsNormalization(const Call& c) {
  return Normalize(c.context.graph,
                   {c[0], c.Axis(-1), false, c.Float("epsilon", 1e-5), false, c[1]});
}

Array MeanVarianceNormalization(const Call& c) {
  const Moments moments(c[0], CheckedAxes(c.Ints("axes", {0, 2, 3}), c[0].rank()));
  return moments.centered / (Sqrt(moments.variance) + 1e-9);
}

Array Lrn(const Call& c) {
  return AlongRows(c.context.graph, c[0], 1, [&](Value rows) {
    return LocalResponseNorm(rows, c.Int("size", 0), static_cast<float>(c.Float("alpha", 1e-4)),
                             static_cast<float>(c.Float("beta", 0.75)),
                             static_cast<float>(c.Float("bias", 1)));
  });
}

const Registration<Rule> kNormOps[] = {
    {{"BatchNormalization"}, {BatchNormalization, "-wwss"}},
    {{"GroupNormalization"}, {GroupNormalization, "-ww"}},
    {{"InstanceNormalization"}, {InstanceNormalization, "-ww"}},
    {{"LayerNormalization"}, {LayerNormalization, "-ww"}},
    {{"LRN"}, {Lrn}},
    {{"MeanVarianceNormalization"}, {MeanVarianceNormalization}},
    {{"RMSNormalization"}, {RmsNormalization, "-w"}},
};

// ---- The spelt-out forms: d / sqrt(mean(d^2) + epsilon) * scale + shift, where d is x - mean(x)
// or x. The last two steps are optional, and each step gives the op anew. What it replaces is
// pruned.

// An exporter may compute x - mean(x) twice.
bool IsSame(const Traced& a, const Traced& b) {
  return &a == &b || (a.IsFrom("Sub") && b.IsFrom("Sub") && a.inputs == b.inputs);
}

bool IsPower(const Traced& t, double exponent) {
  return t.IsFrom("Pow") && t[1].array.Single() == exponent;
}

// What t is 1 / sqrt of, if anything.
const Traced* UnderInverseRoot(const Traced& t) {
  if (IsPower(t, -0.5)) return &t[0];
  const bool divides = t.IsFrom("Div") && t[0].array.Single() == 1;
  if (!divides && !t.IsFrom("Reciprocal")) return nullptr;
  const Traced& root = t[divides ? 1 : 0];
  return root.IsFrom("Sqrt") ? &root[0] : nullptr;
}

// d / sqrt(spread).
std::optional<Norm> MatchStandardized(const Traced& d, const Traced& spread) {
  if (!spread.IsFrom("Add")) return std::nullopt;
  const int side = spread[0].IsFrom("ReduceMean") ? 0 : 1;
  const Traced& variance = spread[side];
  const std::optional<double> epsilon = spread[1 - side].array.Single();
  if (!epsilon || !variance.IsFrom("ReduceMean")) return std::nullopt;
  const Traced& square = variance[0];
  const bool squares = IsPower(square, 2) || (square.IsFrom("Mul") && IsSame(square[1], d));
  const Shape shape = d.array.shape();
  const Shape reduced = variance.array.shape();
  if (!squares || !IsSame(square[0], d) || square.array.shape() != shape || reduced == shape ||
      reduced.size() != shape.size() || spread.array.shape() != reduced) {
    return std::nullopt;
  }
  const auto axis = static_cast<int>(std::ranges::mismatch(shape, reduced).in1 - shape.begin());
  const bool alone = reduced == WithSize(shape, axis, 1);
  if (!alone && Product({reduced.begin() + axis, reduced.end()}) > 1) return std::nullopt;
  const bool centers = d.IsFrom("Sub") && d.inputs.size() == 2 && d[1].IsFrom("ReduceMean") &&
                       &d[1][0] == &d[0] && d[1].array.shape() == reduced;
  return Norm{centers ? d[0].array : d.array, axis, alone, *epsilon, centers};
}

// `steps` is how many of the scale and the shift may still be found.
std::optional<Norm> MatchNorm(const NodeProto* node, const std::vector<const Traced*>& inputs,
                              int steps) {
  const std::string op = node != nullptr ? OpOf(*node) : "";
  if (op == "Div" && inputs[1]->IsFrom("Sqrt"))
    return MatchStandardized(*inputs[0], (*inputs[1])[0]);
  if (op != "Mul" && (op != "Add" || steps < 2)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Traced& main = *inputs[side];
    const Traced& other = *inputs[1 - side];
    if (const Traced* spread = op == "Mul" ? UnderInverseRoot(other) : nullptr) {
      if (std::optional<Norm> norm = MatchStandardized(main, *spread)) return norm;
    }
    if (steps == 0) continue;
    std::optional<Norm> norm = MatchNorm(main.node, main.inputs, op == "Mul" ? 0 : 1);
    // A residual that is added to a norm is no shift, and computing the norm anew would gain
    // nothing.
    if (!norm || other.array.elements() > Product(NormalizedShape(*norm))) continue;
    (op == "Mul" ? norm->scale : norm->shift) = other.array;
    return norm;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Array> RecognizeNorm(const Call& call) {
  const std::optional<Norm> norm = MatchNorm(&call.node, call.inputs, 2);
  return norm ? std::optional(Normalize(call.context.graph, *norm)) : std::nullopt;
}

}  // namespace lionet::onnx
