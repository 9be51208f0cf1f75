// y = x / max(sqrt(the sum of x^2), 1e-12), for each flattened sample or each token.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor L2Normalization(LayerContext& layer) {
  const Value x = Rows(layer.Source(0));
  return layer.FromRows(x / Sqrt(Max(Sum(x * x, 1), 1e-24F)));
}

const Registration<Layer> kL2NormalizeLayer({"kL2Normalize"}, {L2Normalization});

}  // namespace
}  // namespace lionet
