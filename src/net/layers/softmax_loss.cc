// Sources: scores [N, C], then a layer with labels. With p = softmax(scores), which is the output:
//   loss = -ln p[label];  objective = scale * loss;  accuracy = [label is among the topk best]
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor SoftmaxLoss(LayerContext& layer) {
  const SoftmaxLossProto& conf = layer.conf().softmaxloss_conf();
  const Tensor scores = Flatten(layer.Source(0));
  const Value labels = layer.Labels(1, scores.value.size(1));
  const CrossEntropy entropy = SoftmaxCrossEntropy(scores.value, labels);
  layer.AddObjective(entropy.loss * conf.scale());
  layer.AddMetric("loss", entropy.loss);
  layer.AddMetric("accuracy", InTopK(scores.value, labels, conf.topk()));
  return scores.With(entropy.probabilities);
}

const Registration<Layer> kSoftmaxLossLayer({"kSoftmaxLoss", "kCudnnSoftmaxLoss"}, {SoftmaxLoss});

}  // namespace
}  // namespace lionet
