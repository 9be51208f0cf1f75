// y [N, out] = x W^T + b on the flattened input, or x W + b under `transpose`.
// Parameters: W [out, in], or [in, out] under `transpose`; b [out].
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor InnerProduct(LayerContext& layer) {
  const InnerProductProto& conf = layer.conf().innerproduct_conf();
  const Tensor x = Flatten(layer.Source(0));
  const int64_t in = x.value.size(1);
  const int64_t out = conf.num_output();
  layer.FeatureShare(out, 1);
  const Value weights =
      layer.Parameter({.role = "weight",
                       .shape = conf.transpose() ? Shape{in, out} : Shape{out, in},
                       .fan_in = in,
                       .feature_axis = conf.transpose() ? 1 : 0});
  MatMulOptions options{.transpose_b = !conf.transpose()};
  if (conf.bias_term()) {
    options.bias = layer.Parameter({.role = "bias", .shape = {out}, .feature_axis = 0});
  } else {
    layer.SkipParameter();  // SINGA demands the block even so.
  }
  return x.With(MatMul(x.value, weights, options));
}

const Registration<Layer> kInnerProductLayer({"kInnerProduct"}, {InnerProduct, Layer::kByFeature});

}  // namespace
}  // namespace lionet
