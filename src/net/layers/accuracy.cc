// Sources: scores [N, C], then a layer with labels. Reports, and outputs as [N, 1], whether each
// label is among the `argsort_conf.topk` best scores.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Accuracy(LayerContext& layer) {
  const Value scores = Rows(layer.Source(0));
  const Value labels = layer.Labels(1, scores.size(1));
  const Value right = InTopK(scores, labels, layer.conf().argsort_conf().topk());
  layer.AddMetric("accuracy", right);
  return layer.FromRows(Reshape(right, {-1, 1}));
}

const Registration<Layer> kAccuracyLayer({"kAccuracy"},
                                         {.build = Accuracy,
                                          .traits = Always({.role = Role::kMetric})});

}  // namespace
}  // namespace lionet
