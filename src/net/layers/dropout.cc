// In training, zeroes each element with probability p and multiplies the others by 1 / (1 - p).
// In evaluation, the identity.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Dropout(LayerContext& layer) {
  const float p = layer.conf().dropout_conf().dropout_ratio();
  const Tensor x = layer.SourceShare(0);
  if (!layer.training() || p == 0) return x;
  return x.With(x.value * Select(Greater(p, layer.Uniform(x)), 0, 1 / (1 - p)));
}

const Registration<Layer> kDropoutLayer({"kDropout"},
                                        {.build = Dropout,
                                         .split = Layer::kByFeature,
                                         .traits = Always({.flow = Flow::kElementwise})});

}  // namespace
}  // namespace lionet
