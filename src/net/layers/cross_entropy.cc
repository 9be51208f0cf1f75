// The cross-entropies. Sources: scores [N, C] or a sequence of them, then a layer with labels.
// The output is p, and the
// objective is scale * loss, divided by the time steps under `mean_over_steps`.
//
// kSoftmaxLoss  p = softmax(scores); loss = -sum of t ln p, where t is 1 at the label, less the
//               share `label_smoothing` that all classes divide; accuracy = [the label is among the
//               topk best]
// kSigmoidLoss  p = sigmoid(scores); loss = -sum of t ln p + (1 - t) ln (1 - p). The targets t are
//               [N, C] in [0, 1], or a label: 0 or 1 for one score, and else the one score that is
//               to be 1. accuracy = the share of the scores on their target's side of 0 or, with a
//               label among several, [its score is the best]
#include <algorithm>

#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

template <typename Conf>
void AddLoss(LayerContext& layer, const Conf& conf, Value loss) {
  const int64_t steps = conf.mean_over_steps() ? layer.steps() : 1;
  layer.AddObjective(loss * (conf.scale() / static_cast<float>(steps)));
  layer.AddMetric("loss", loss);
}

Tensor SoftmaxLoss(LayerContext& layer) {
  const SoftmaxLossProto& conf = layer.conf().softmaxloss_conf();
  const Value scores = Rows(layer.Source(0));
  const Value labels = layer.Labels(1, scores.size(1));
  // Evaluation reports the plain loss, which jobs with any smoothing can be compared by.
  const CrossEntropy entropy =
      SoftmaxCrossEntropy(scores, labels, layer.training() ? conf.label_smoothing() : 0);
  AddLoss(layer, conf, entropy.loss);
  layer.AddMetric("accuracy", InTopK(scores, labels, conf.topk()));
  return layer.FromRows(entropy.probabilities);
}

Tensor SigmoidLoss(LayerContext& layer) {
  const SigmoidLossProto& conf = layer.conf().sigmoidloss_conf();
  const Value scores = Rows(layer.Source(0));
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
          Sum(SigmoidCrossEntropy(scores, targets * (1 - smoothing) + smoothing / 2), 1));
  layer.AddMetric("accuracy", labels && width > 1
                                  ? InTopK(scores, *labels, 1)
                                  : Sum(Equal(Greater(scores, 0), Greater(targets, 0.5F)), 1) /
                                        static_cast<float>(width));
  return layer.FromRows(Sigmoid(scores));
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
