// y = (x - mean) / sqrt(variance + epsilon) * scale + shift, with the mean and variance of each
// sample along one axis. Parameters, each with that axis's size: scale, shift.
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Tensor LayerNormalization(LayerContext& layer) {
  const LayerNormProto& conf = layer.conf().layernorm_conf();
  const Tensor x = layer.Source(0);
  return AlongAxis(x, SampleAxis(conf.axis(), x.value.rank(), "axis"), [&](Value rows) {
    const Shape shape = {rows.size(-1)};
    const Value scale = layer.Parameter({.role = "weight", .shape = shape, .fill = 1});
    std::optional<Value> shift;
    if (conf.bias_term()) shift = layer.Parameter({.role = "bias", .shape = shape});
    return LayerNorm(rows, scale, shift, conf.epsilon());
  });
}

LayerTraits NormTraits(const LayerProto& conf) {
  return {.flow = Flow::kAlongAxis, .axis = conf.layernorm_conf().axis()};
}

const Registration<Layer> kLayerNormLayer({"kLayerNorm"},
                                          {.build = LayerNormalization, .traits = NormTraits});

}  // namespace
}  // namespace lionet
