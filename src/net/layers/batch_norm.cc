// y = (x - mean) / sqrt(variance + epsilon) * scale + shift, for each channel of [N, C, S...] or
// feature of [N, C]. A sample of two axes is an image of one channel, unless it comes from a 1-D
// convolution or `dimensions` is 1. Training takes the statistics of its own micro-batch;
// evaluation takes their running averages, in which the variance is the unbiased one. A frozen
// layer computes as in evaluation, and its averages stay.
// Parameters, each [C]: scale, shift, running mean, running variance.
#include <algorithm>

#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Tensor BatchNormalization(LayerContext& layer) {
  const BMProto& conf = layer.conf().bm_conf();
  // An input of channels x length counts as one feature, so it has no shares to take.
  const bool whole = layer.SourceFeatures(0) == 1 && conf.dimensions() == 1;
  const Tensor source = whole ? layer.Source(0) : layer.SourceShare(0);
  const Tensor x =
      source.value.rank() == 2 || source.is_sequence ? source : ImagesFor(conf, source);
  const int64_t channels = whole ? x.value.size(-1) : layer.SourceFeatures(0);
  const auto spec = [&](const char* role, float fill) {
    return ParameterSpec{.role = role, .shape = {channels}, .fill = fill, .feature_axis = 0};
  };
  const Value scale = layer.Parameter(spec("weight", 1));
  const Value shift = layer.Parameter(spec("bias", 0));
  const auto running = [&](const char* role, float fill, std::optional<Value> sample) {
    return layer.RunningAverage(spec(role, fill), sample, conf.momentum());
  };
  if (!layer.training() || layer.frozen()) {
    const Value mean = running("running_mean", 0, std::nullopt);
    const Value gain = scale / Sqrt(running("running_var", 1, std::nullopt) + conf.epsilon());
    return x.With((x.value - mean) * gain + shift);
  }
  const Normalized batch = BatchNorm(x.value, scale, shift, conf.epsilon());
  const int64_t count = x.value.type().elements() / x.value.size(-1);
  running("running_mean", 0, batch.mean);
  running("running_var", 1,
          batch.variance * (static_cast<float>(count) / std::max<int64_t>(1, count - 1)));
  return x.With(batch.output);
}

const Registration<Layer> kBatchNormLayer({"kBatchNorm"}, {BatchNormalization, Layer::kByFeature});

}  // namespace
}  // namespace lionet
