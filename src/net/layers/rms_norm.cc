// y = x / sqrt(mean of x^2 + epsilon) * (offset + scale), with the mean over the last axis or over
// each `head_size` features of it. Parameter: scale, with one number for each of those features.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor RootMeanSquareNorm(LayerContext& layer) {
  const RMSNormProto& conf = layer.conf().rmsnorm_conf();
  const Tensor x = ChannelsFirst(layer.Source(0));
  const int64_t size = conf.has_head_size() ? conf.head_size() : x.value.size(-1);
  if (x.value.size(-1) % size != 0) {
    throw BadInput("`head_size: {}` must divide its source's width of {}", size, x.value.size(-1));
  }
  Value scale = layer.Parameter({.role = "weight", .shape = {size}, .fill = 1 - conf.offset()});
  if (conf.offset() != 0) scale = scale + conf.offset();
  return x.With(
      Reshape(RmsNorm(Reshape(x.value, {-1, size}), scale, conf.epsilon()), x.value.shape()));
}

const Registration<Layer> kRmsNormLayer({"kRMSNorm"},
                                        {.build = RootMeanSquareNorm,
                                         .traits = Always({.flow = Flow::kAlongAxis, .axis = -1})});

}  // namespace
}  // namespace lionet
