// Sources: scores [N, C], or a sequence or an image of them, then a layer with labels. Reports, and
// outputs, whether each label is among the `argsort_conf.topk` best scores.
#include "net/layers/scores.h"

namespace lionet {
namespace {

Tensor Accuracy(LayerContext& layer) {
  const Value scores = ScoreRows(layer);
  const Value labels = layer.Labels(1, scores.size(1));
  const Value right = InTopK(scores, labels, layer.conf().argsort_conf().topk());
  layer.AddMetric("accuracy", right);
  return FromScoreRows(layer, Reshape(right, {-1, 1}));
}

const Registration<Layer> kAccuracyLayer({"kAccuracy"},
                                         {.build = Accuracy,
                                          .traits = Always({.role = Role::kMetric})});

}  // namespace
}  // namespace lionet
