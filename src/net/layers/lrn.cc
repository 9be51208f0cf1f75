// Local response normalisation across channels, on [N, C, H, W]:
//   y = x (knorm + alpha / local_size * sum of x^2 over the local_size channels around)^-beta
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Lrn(LayerContext& layer) {
  const LRNProto& conf = layer.conf().lrn_conf();
  const Tensor x = AsImage(layer.Source(0));
  return x.With(
      LocalResponseNorm(x.value, conf.local_size(), conf.alpha(), conf.beta(), conf.knorm()));
}

const Registration<Layer> kLrnLayer({"kLRN"}, {Lrn});

}  // namespace
}  // namespace lionet
