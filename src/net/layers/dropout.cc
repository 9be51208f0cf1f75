// In training, kDropout zeroes each element with probability p, and kStochasticDepth each sample.
// Both multiply the others by 1 / (1 - p). In evaluation they are the identity.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Dropout(LayerContext& layer) {
  const float p = layer.conf().dropout_conf().dropout_ratio();
  const Tensor x = layer.SourceShare(0);
  if (!layer.training() || p == 0) return x;
  return x.With(x.value * Select(Greater(p, layer.Uniform(x)), 0, 1 / (1 - p)));
}

Tensor StochasticDepth(LayerContext& layer) {
  const float p = layer.conf().dropout_conf().dropout_ratio();
  const Tensor x = layer.Source(0);
  if (!layer.training() || p == 0) return x;
  Shape by_sample(x.value.rank(), 1);
  by_sample[0] = x.value.size(0);
  const Value draws = layer.Uniform({Fill(layer.graph(), by_sample, 0)});
  return x.With(x.value * Select(Greater(p, draws), 0, 1 / (1 - p)));
}

const Registration<Layer> kDropoutLayers[] = {
    {{"kDropout"},
     {.build = Dropout,
      .split = Layer::kByFeature,
      .traits = Always({.flow = Flow::kElementwise})}},
    {{"kStochasticDepth"},
     {.build = StochasticDepth, .traits = Always({.flow = Flow::kElementwise})}},
};

}  // namespace
}  // namespace lionet
