// scores [N, C] -> [N, topk]: the indices of the best scores, best first. It has no gradient.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor ArgSort(LayerContext& layer) {
  const Value scores = Rows(layer.Source(0));
  const int topk = layer.conf().argsort_conf().topk();
  if (topk > scores.size(1)) {
    throw BadInput("`topk: {}` is more than the {} scores of a sample", topk, scores.size(1));
  }
  return layer.FromRows(TopK(scores, topk));
}

const Registration<Layer> kArgSortLayer({"kArgSort"}, {ArgSort});

}  // namespace
}  // namespace lionet
