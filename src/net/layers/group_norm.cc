// y = (x - mean) / sqrt(variance + epsilon) * scale + shift for x [N, C, S...] or [N, C], with the
// mean and variance of each sample's group of C / num_groups channels, over all its pixels.
// Parameters, each [C]: scale, shift.
#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"
#include "net/layers/window.h"

namespace lionet {
namespace {

Tensor GroupNormalization(LayerContext& layer) {
  const GroupNormProto& conf = layer.conf().groupnorm_conf();
  const Tensor source = layer.Source(0);
  const int rank = source.value.rank();
  const Tensor x = rank == 2 ? source : AsImage(source, rank - 2);
  const int64_t samples = x.value.size(0);
  const int64_t channels = x.value.size(-1);
  const int64_t groups = conf.num_groups();
  if (channels % groups != 0) {
    throw BadInput("`num_groups: {}` must divide its source's {}", groups,
                   Counted(channels, "channel"));
  }
  const Value pixels = Reshape(x.value, {samples, -1, channels});
  // [N, pixels, C] -> [N, 1, C], where each channel has the mean of its group.
  const auto mean = [&](Value values) {
    const Value sums = Reshape(Sum(values, 1), {samples, groups, -1});
    const auto count = static_cast<float>(pixels.size(1) * sums.size(2));
    return Reshape(Broadcast(Sum(sums, 2) / count, sums.shape()), {samples, 1, channels});
  };
  const Value scale = layer.Parameter({.role = "weight", .shape = {channels}, .fill = 1});
  const Value shift = layer.Parameter({.role = "bias", .shape = {channels}});
  const Value centred = pixels - mean(pixels);
  const Value gain = scale / Sqrt(mean(centred * centred) + conf.epsilon());
  return x.With(Reshape(centred * gain + shift, x.value.shape()));
}

const Registration<Layer> kGroupNormLayer({"kGroupNorm"}, {GroupNormalization});

}  // namespace
}  // namespace lionet
