// Sources: a prediction a, then a target b, with as many values a sample. The output is the loss:
//   loss = sum of (a - b)^2;  objective = scale * loss / 2, with no gradient for b, as in SINGA
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor EuclideanLoss(LayerContext& layer) {
  const Value prediction = Rows(layer.Source(0));
  const Value target = layer.Targets(1);
  if (prediction.shape() != target.shape()) {
    throw BadInput("'{}' predicts {} values a sample, but the target '{}' has {}; make them equal",
                   layer.conf().srclayers(0), prediction.size(1), layer.conf().srclayers(1),
                   target.size(1));
  }
  const Value difference = prediction - target;
  const Value loss = Sum(difference * difference, 1);
  layer.AddObjective(loss * (0.5F * layer.conf().euclideanloss_conf().scale()));
  layer.AddMetric("loss", loss);
  return layer.FromRows(loss);
}

const Registration<Layer> kEuclideanLossLayer(
    {"kEuclideanLoss"}, {.build = EuclideanLoss,
                         .traits = Always({.role = Role::kLoss, .meaning = Meaning::kTargets})});

}  // namespace
}  // namespace lionet
