// scores [N, C] -> [N, topk]: the indices of the best scores, best first. It has no gradient.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor ArgSort(LayerContext& layer) {
  const Tensor scores = Flatten(layer.Source(0));
  return scores.With(TopK(scores.value, layer.conf().argsort_conf().topk()));
}

const Registration<Layer> kArgSortLayer({"kArgSort"}, {ArgSort});

}  // namespace
}  // namespace lionet
