// y [N, out] = x W^T + b on the flattened input, or x W + b under `transpose`. Under `last_axis`,
// x [N, ..., in] -> y [N, ..., out].
// Parameters: W [out, in], or [in, out] under `transpose`; b [out].
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor InnerProduct(LayerContext& layer) {
  const InnerProductProto& conf = layer.conf().innerproduct_conf();
  if (!conf.has_num_output()) {
    throw BadInput(
        "it needs innerproduct_conf {{ num_output: ... }}, as the training data names no classes "
        "or "
        "targets to count");
  }
  const Tensor source = layer.Source(0);
  const Tensor x =
      conf.last_axis() && source.value.rank() > 2 ? ChannelsFirst(source) : Flatten(source);
  const int64_t in = x.value.size(-1);
  const int64_t out = conf.num_output();
  if (x.value.rank() == 2) layer.FeatureShare(out, 1);
  const Value weights =
      layer.Parameter({.role = "weight",
                       .shape = conf.transpose() ? Shape{in, out} : Shape{out, in},
                       .fan_in = in,
                       .feature_axis = conf.transpose() ? 1 : 0,
                       .inputs_first = conf.transpose()});
  MatMulOptions options{.transpose_b = !conf.transpose()};
  if (conf.bias_term()) {
    options.bias = layer.Parameter({.role = "bias", .shape = {out}, .feature_axis = 0});
  } else {
    layer.SkipParameter();  // SINGA demands the block even so.
  }
  Shape shape = x.value.shape();
  shape.back() = -1;
  return x.With(Reshape(MatMul(Reshape(x.value, {-1, in}), weights, options), shape));
}

const Registration<Layer> kInnerProductLayer({"kInnerProduct"}, {InnerProduct, Layer::kByFeature});

}  // namespace
}  // namespace lionet
