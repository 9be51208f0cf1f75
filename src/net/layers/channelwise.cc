// Two of Caffe's layers, which treat each channel of [N, C, H, W] by itself.
// kScale             y = x * scale + shift, also for each feature of [N, C] or of a sequence.
//                    Parameters, each [C]: scale, and under `bias_term` shift.
// kWithinChannelLRN  y = x (knorm + alpha * mean of x^2 over the local_size x local_size pixels
//                    around)^-beta, where the mean counts zeros beyond the edges.
#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Tensor ScaleChannels(LayerContext& layer) {
  const Tensor source = layer.SourceShare(0);
  const Tensor x = source.value.rank() == 2 || source.is_sequence ? source : AsAnyImage(source);
  const auto parameter = [&](const char* role, float fill) {
    return layer.Parameter(
        {.role = role, .shape = {layer.SourceFeatures(0)}, .fill = fill, .feature_axis = 0});
  };
  const Value scale = parameter("weight", 1);
  if (!layer.conf().scale_conf().bias_term()) return x.With(x.value * scale);
  return x.With(x.value * scale + parameter("bias", 0));
}

Tensor WithinChannelLrn(LayerContext& layer) {
  const LRNProto& conf = layer.conf().lrn_conf();
  const Tensor x = AsImage(layer.SourceShare(0), 2);
  const Shape ones(2, 1);
  const Shape pad(2, conf.local_size() / 2);
  const Value mean = Pool(x.value * x.value, {Shape(2, conf.local_size()), ones, pad, pad, ones},
                          PoolMode::kAverageWithPadding);
  return x.With(x.value * Exp(Log(mean * conf.alpha() + conf.knorm()) * -conf.beta()));
}

const Registration<Layer> kChannelwiseLayers[] = {
    {{"kScale"},
     {.build = ScaleChannels,
      .split = Layer::kByFeature,
      .traits = Always({.flow = Flow::kElementwise})}},
    {{"kWithinChannelLRN"}, {WithinChannelLrn, Layer::kByFeature}},
};

}  // namespace
}  // namespace lionet
