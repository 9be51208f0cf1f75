// The cross-entropies. Sources: scores [N, C], or a sequence or an image of them, then a layer with
// labels. The output is p, and the objective is scale * loss, divided by the time steps under
// `mean_over_steps`.
//
// kSoftmaxLoss  p = softmax(scores); loss = -sum of w t ln p, where t is 1 at the label, less the
//               share `label_smoothing` that all classes divide, and w is `class_weight` over the
//               mean of the labels' weights in the whole batch; accuracy = [the label is among the
//               topk best]
// kSigmoidLoss  p = sigmoid(scores); loss = -sum of w (v t ln p + (1 - t) ln (1 - p)), where w is
//               `class_weight` and v `positive_weight`. The targets t are [N, C] in [0, 1], or a
//               label: 0 or 1 for one score, and else the one score that is to be 1. accuracy = the
//               share of the scores on their target's side of 0 or, with a label among several,
//               [its score is the best]
//
// The focal loss of Lin et al. (2017) multiplies either by (1 - the answer's probability)^gamma.
#include <algorithm>

#include "base/fail.h"
#include "net/layers/scores.h"

namespace lionet {
namespace {

// Keeps a logarithm, a quotient and their gradients finite.
constexpr float kTiny = 1e-20F;

template <typename Conf>
void AddLoss(LayerContext& layer, const Conf& conf, Value loss) {
  const int64_t steps = conf.mean_over_steps() ? layer.steps() : 1;
  layer.AddObjective(loss * (conf.scale() / static_cast<float>(steps)));
  layer.AddMetric("loss", loss);
}

Value Focus(Value doubt, float gamma) { return Exp(gamma * Log(Max(doubt, kTiny))); }

// [1, classes] of `weight(share)`. A class that training lacks, or that is all that it has, keeps
// the weight 1.
template <typename Weight>
Value Balanced(LayerContext& layer, int64_t classes, std::vector<double> shares, Weight weight) {
  shares.resize(classes);
  std::vector<float> weights;
  weights.reserve(shares.size());
  for (const double share : shares)
    weights.push_back(share > 0 && share < 1 ? static_cast<float>(weight(share)) : 1);
  return Constant(layer.graph(), {1, classes}, std::move(weights));
}

std::optional<Value> ClassWeights(LayerContext& layer, int64_t classes) {
  const SoftmaxLossProto& conf = layer.conf().softmaxloss_conf();
  if (!conf.balance_classes()) {
    if (!conf.class_weight().empty() && std::ranges::max(conf.class_weight()) == 0)
      throw BadInput("`class_weight` is 0 for every class, which leaves nothing to learn");
    return PerClass(layer, "class_weight", conf.class_weight(), classes, false);
  }
  if (!conf.class_weight().empty()) throw BadInput("give `class_weight` or `balance_classes`");
  return Balanced(layer, classes, TrainingShares(layer),
                  [=](double share) { return 1 / (share * static_cast<double>(classes)); });
}

// From `plain`, the loss without weights or smoothing. For class c, -ln p is `plain` plus the
// label's score less c's.
Value WeighClasses(LayerContext& layer, Value scores, Value labels, Value plain, Value weights,
                   float smoothing) {
  const int64_t classes = scores.size(1);
  Value loss = plain * Gather(Reshape(weights, {classes}), labels);
  if (smoothing > 0) {
    const Value own = Sum(scores * OneHot(labels, classes), 1);
    const Value all = Sum(weights * (Reshape(plain, {-1, 1}) + (own - scores)), 1);
    loss = (1 - smoothing) * loss + smoothing / static_cast<float>(classes) * Reshape(all, {-1});
  }
  return loss / Max(Sum(Reshape(weights, {classes}) * layer.ClassShares(1, classes), 0), kTiny);
}

Tensor SoftmaxLoss(LayerContext& layer) {
  const SoftmaxLossProto& conf = layer.conf().softmaxloss_conf();
  const Value scores = ScoreRows(layer);
  const Value labels = layer.Labels(1, scores.size(1));
  // Evaluation reports the loss without smoothing, which jobs with any can be compared by.
  const float smoothing = layer.training() ? conf.label_smoothing() : 0;
  const std::optional<Value> weights = ClassWeights(layer, scores.size(1));
  const CrossEntropy entropy = SoftmaxCrossEntropy(scores, labels, weights ? 0 : smoothing);
  Value loss = entropy.loss;
  if (weights) loss = WeighClasses(layer, scores, labels, loss, *weights, smoothing);
  if (conf.focal_gamma() > 0) {
    const bool is_plain = weights || smoothing == 0;
    const Value plain = is_plain ? entropy.loss : SoftmaxCrossEntropy(scores, labels).loss;
    loss = loss * Focus(1 - Exp(-plain), conf.focal_gamma());
  }
  AddLoss(layer, conf, loss);
  layer.AddMetric("accuracy", InTopK(scores, labels, conf.topk()));
  return FromScoreRows(layer, entropy.probabilities);
}

std::optional<Value> PositiveWeights(LayerContext& layer, int64_t width) {
  const SigmoidLossProto& conf = layer.conf().sigmoidloss_conf();
  if (!conf.balance_classes())
    return PerClass(layer, "positive_weight", conf.positive_weight(), width, true);
  if (!conf.positive_weight().empty())
    throw BadInput("give `positive_weight` or `balance_classes`");
  std::vector<double> shares = TrainingShares(layer);
  // One score says yes to the second of two classes.
  if (width == 1 && shares.size() == 2) shares.erase(shares.begin());
  return Balanced(layer, width, shares, [](double share) { return (1 - share) / share; });
}

// [R, C]
Value SigmoidLosses(LayerContext& layer, Value scores, Value targets) {
  const SigmoidLossProto& conf = layer.conf().sigmoidloss_conf();
  const int64_t width = scores.size(1);
  Value losses = SigmoidCrossEntropy(scores, targets);
  if (const std::optional<Value> positive = PositiveWeights(layer, width)) {
    const Value if_yes = SigmoidCrossEntropy(scores, Fill(layer.graph(), {1, 1}, 1));
    losses = losses + (*positive - 1) * targets * if_yes;
  }
  if (conf.focal_gamma() > 0) {
    const Value doubt = targets * Sigmoid(-scores) + (1 - targets) * Sigmoid(scores);
    losses = losses * Focus(doubt, conf.focal_gamma());
  }
  if (conf.has_focal_alpha())
    losses = losses * (conf.focal_alpha() * targets + (1 - conf.focal_alpha()) * (1 - targets));
  const auto weights = PerClass(layer, "class_weight", conf.class_weight(), width, true);
  return weights ? losses * *weights : losses;
}

Tensor SigmoidLoss(LayerContext& layer) {
  const SigmoidLossProto& conf = layer.conf().sigmoidloss_conf();
  const Value scores = ScoreRows(layer);
  const int64_t width = scores.size(1);
  std::optional<Value> labels;
  if (layer.HasLabels(1)) labels = layer.Labels(1, std::max<int64_t>(width, 2));
  Value targets = labels ? Cast(Reshape(*labels, {-1, 1}), DType::kFloat32) : layer.Targets(1);
  if (targets.size(1) == 1 && width > 1) targets = OneHot(targets, width);
  if (targets.shape() != scores.shape()) {
    throw BadInput("'{}' gives {} scores a sample, but '{}' has {} targets; make them equal",
                   layer.conf().srclayers(0), width, layer.conf().srclayers(1), targets.size(1));
  }
  const float smoothing = layer.training() ? conf.label_smoothing() : 0;
  AddLoss(layer, conf,
          Sum(SigmoidLosses(layer, scores, targets * (1 - smoothing) + smoothing / 2), 1));
  layer.AddMetric("accuracy", labels && width > 1
                                  ? InTopK(scores, *labels, 1)
                                  : Sum(Equal(Greater(scores, 0), Greater(targets, 0.5F)), 1) /
                                        static_cast<float>(width));
  return FromScoreRows(layer, Sigmoid(scores));
}

const Registration<Layer> kCrossEntropyLayers[] = {
    {{"kSoftmaxLoss"},
     {.build = SoftmaxLoss,
      .traits = Always({.role = Role::kLoss, .meaning = Meaning::kClassScores})}},
    {{"kSigmoidLoss"},
     {.build = SigmoidLoss,
      .traits = Always({.role = Role::kLoss, .meaning = Meaning::kYesScores})}},
};

}  // namespace
}  // namespace lionet
