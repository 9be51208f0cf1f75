// Cross-correlation with zero padding, plus a bias, over 1 to 3 spatial axes:
//   x [N, C, S...] -> y [N, F, O...]
// kConvolution            parameters: filters [F, C / groups, K...], bias [F]
// kTransposedConvolution  parameters: filters [C, F / groups, K...], bias [F]. Each input spreads
//                         its filters over the output, `stride` apart.
#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layers/window.h"
#include "net/layout.h"

namespace lionet {
namespace {

void CheckGroups(const ConvolutionProto& conf, int64_t channels) {
  if (channels % conf.groups() != 0 || conf.num_filters() % conf.groups() != 0) {
    throw BadInput("`groups: {}` must divide both its {} input channels and its {} filters",
                   conf.groups(), channels, conf.num_filters());
  }
}

// For a transposed convolution.
void CheckSpread(const Window& window, int64_t output_pad, const Tensor& x) {
  for (int axis = 0; axis < std::ssize(window.size); ++axis) {
    if (output_pad >= window.stride[axis]) {
      throw BadInput("`output_pad: {}` must be below its `stride` of {}", output_pad,
                     ToString(window.stride));
    }
    const int64_t spread = (x.value.size(axis + 1) - 1) * window.stride[axis] +
                           (window.size[axis] - 1) * window.dilation[axis] + 1 + output_pad;
    if (spread > 2 * window.pad[axis]) continue;
    throw BadInput(
        "its `pad` of {} cuts away all that its `kernel` of {} and `stride` of {} make of samples "
        "of {}; lower `pad`",
        ToString(window.pad), ToString(window.size), ToString(window.stride), SampleShape(x));
  }
}

Shape FilterShape(int64_t first, int64_t second, const Window& window) {
  Shape shape = {first, second};
  shape.insert(shape.end(), window.size.begin(), window.size.end());
  return shape;
}

std::optional<Value> Bias(LayerContext& layer) {
  const ConvolutionProto& conf = layer.conf().convolution_conf();
  if (!conf.bias_term()) return std::nullopt;
  return layer.Parameter({.role = "bias", .shape = {conf.num_filters()}, .feature_axis = 0});
}

Tensor Convolution(LayerContext& layer) {
  const ConvolutionProto& conf = layer.conf().convolution_conf();
  if (conf.output_pad() > 0) throw BadInput("`output_pad` is only for kTransposedConvolution");
  const Tensor source = layer.Source(0);
  const Tensor x = ImagesFor(conf, source);
  const Window window = WindowOf(conf, x, conf.dilation());
  CheckGroups(conf, x.value.size(-1));
  CheckWindowFits(window, source, x);
  const int64_t filters = conf.num_filters();
  const int64_t groups = conf.groups();
  const int64_t group_channels = x.value.size(-1) / groups;
  const int64_t group_filters = filters / groups;
  const FeatureRange share = layer.FeatureShare(filters, groups == 1 ? 1 : group_filters);

  const Shape shape = FilterShape(filters, group_channels, window);
  const Value weights = layer.Parameter({.role = "weight",
                                         .shape = shape,
                                         .fan_in = ElementCount(shape) / filters,
                                         .feature_axis = 0,
                                         .filters = true});
  const std::optional<Value> bias = Bias(layer);
  if (groups == 1) return x.With(Convolve(x.value, weights, bias, window));
  // A share of whole groups reads only their channels.
  const int64_t own_groups = share.count / group_filters;
  const Value channels =
      Slice(x.value, -1, share.first / group_filters * group_channels, own_groups * group_channels);
  return x.With(Convolve(channels, weights, bias, window, own_groups));
}

Tensor TransposedConvolution(LayerContext& layer) {
  const ConvolutionProto& conf = layer.conf().convolution_conf();
  const Tensor x = ImagesFor(conf, layer.Source(0));
  const Window window = WindowOf(conf, x, conf.dilation());
  CheckSpread(window, conf.output_pad(), x);
  CheckGroups(conf, x.value.size(-1));
  // With groups, no one axis of the filters counts the outputs, so they stay on one worker.
  if (conf.groups() == 1) layer.FeatureShare(conf.num_filters(), 1);
  const Shape shape = FilterShape(x.value.size(-1), conf.num_filters() / conf.groups(), window);
  const Value weights = layer.Parameter({.role = "weight",
                                         .shape = shape,
                                         .fan_in = ElementCount(shape) / conf.num_filters(),
                                         .feature_axis = 1,
                                         .filters = true,
                                         .inputs_first = true});
  return x.With(ConvolveTransposed(x.value, weights, Bias(layer), window,
                                   Shape(window.size.size(), conf.output_pad()), conf.groups()));
}

const Layer::Traits kTraits =
    Always({.required = "convolution_conf.num_filters", .data_may_size = true});
const Registration<Layer> kConvolutionLayers[] = {
    {{"kConvolution"}, {.build = Convolution, .split = Layer::kByFeature, .traits = kTraits}},
    {{"kTransposedConvolution"},
     {.build = TransposedConvolution, .split = Layer::kByFeature, .traits = kTraits}},
};

}  // namespace
}  // namespace lionet
