// Cross-correlation with zero padding, plus a bias: x [N, C, H, W] -> y [N, F, OH, OW].
// Parameters: filters [F, C / groups, ky, kx], bias [F].
#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Tensor Convolution(LayerContext& layer) {
  const ConvolutionProto& conf = layer.conf().convolution_conf();
  const Tensor x = AsImage(layer.Source(0));
  const Window window = WindowOf(conf, conf.dilation());
  const int64_t filters = conf.num_filters();
  const int64_t groups = conf.groups();
  if (x.value.size(-1) % groups != 0 || filters % groups != 0) {
    throw BadInput("`groups: {}` must divide both its {} input channels and its {} filters", groups,
                   x.value.size(-1), filters);
  }
  const int64_t group_channels = x.value.size(-1) / groups;
  const int64_t group_filters = filters / groups;
  const FeatureRange share = layer.FeatureShare(filters, groups == 1 ? 1 : group_filters);

  const Value weights =
      layer.Parameter({.role = "weight",
                       .shape = {filters, group_channels, window.size[0], window.size[1]},
                       .fan_in = group_channels * ElementCount(window.size),
                       .feature_axis = 0,
                       .filters = true});
  const Value bias = layer.Parameter({.role = "bias", .shape = {filters}, .feature_axis = 0});
  if (groups == 1) return x.With(Convolve(x.value, weights, bias, window));
  // A share of whole groups reads only their channels.
  const int64_t own_groups = share.count / group_filters;
  const Value channels =
      Slice(x.value, -1, share.first / group_filters * group_channels, own_groups * group_channels);
  return x.With(Convolve(channels, weights, bias, window, own_groups));
}

const Registration<Layer> kConvolutionLayer({"kConvolution", "kCConvolution", "kCudnnConv"},
                                            {Convolution, Layer::kByFeature});

}  // namespace
}  // namespace lionet
