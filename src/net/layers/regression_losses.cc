// The losses on numbers. Sources: a prediction a, then a target b, with as many values a sample.
// The output is the loss, and b gets no gradient. With e = a - b:
//
// kEuclideanLoss  loss = sum of e^2;  objective = scale * loss / 2, as in SINGA
// kMSELoss        loss = mean of e^2;  objective = scale * loss, here and below
// kL1Loss         loss = mean of |e|
// kHuberLoss      loss = mean of e^2 / 2 up to |e| = delta, and of delta (|e| - delta / 2) beyond
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Value Errors(LayerContext& layer) {
  const Value prediction = Rows(layer.Source(0));
  const Value target = layer.Targets(1);
  if (prediction.shape() != target.shape()) {
    throw BadInput("'{}' predicts {} values a sample, but the target '{}' has {}; make them equal",
                   layer.conf().srclayers(0), prediction.size(1), layer.conf().srclayers(1),
                   target.size(1));
  }
  return prediction - target;
}

Tensor AddLoss(LayerContext& layer, Value loss, float scale) {
  layer.AddObjective(loss * scale);
  layer.AddMetric("loss", loss);
  return layer.FromRows(loss);
}

Tensor AddMean(LayerContext& layer, Value losses) {
  return AddLoss(layer, Sum(losses, 1) / static_cast<float>(losses.size(1)),
                 layer.conf().regressionloss_conf().scale());
}

Tensor EuclideanLoss(LayerContext& layer) {
  const Value errors = Errors(layer);
  return AddLoss(layer, Sum(errors * errors, 1), 0.5F * layer.conf().euclideanloss_conf().scale());
}

Tensor MseLoss(LayerContext& layer) {
  const Value errors = Errors(layer);
  return AddMean(layer, errors * errors);
}

Tensor L1Loss(LayerContext& layer) { return AddMean(layer, Abs(Errors(layer))); }

Tensor HuberLoss(LayerContext& layer) {
  const Value size = Abs(Errors(layer));
  const Value squared = Min(size, layer.conf().regressionloss_conf().delta());
  return AddMean(layer, squared * (size - 0.5F * squared));
}

const Layer::Traits kTraits = Always({.role = Role::kLoss, .meaning = Meaning::kTargets});
const Registration<Layer> kRegressionLosses[] = {
    {{"kEuclideanLoss"}, {.build = EuclideanLoss, .traits = kTraits}},
    {{"kMSELoss"}, {.build = MseLoss, .traits = kTraits}},
    {{"kL1Loss"}, {.build = L1Loss, .traits = kTraits}},
    {{"kHuberLoss"}, {.build = HuberLoss, .traits = kTraits}},
};

}  // namespace
}  // namespace lionet
