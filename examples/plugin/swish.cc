// A layer of our own: y = x sigmoid(beta x), with a trained beta for each feature or channel.
#include <lionet/layer.h>

#include "settings.pb.h"

namespace {

lionet::Tensor Swish(lionet::LayerContext& layer) {
  const example::SwishProto& settings = layer.conf().GetExtension(example::swish_conf);
  // Under `partition_dim: 1` these are one worker's features, and its part of beta.
  lionet::Tensor x = layer.SourceShare(0);
  // Images go channels-last, where beta broadcasts.
  if (x.value.rank() > 2 && !x.is_sequence) x = AsImage(x);
  const lionet::Value beta = layer.Parameter({.role = "beta",
                                              .shape = {layer.SourceFeatures(0)},
                                              .fill = settings.beta(),
                                              .feature_axis = 0});
  return x.With(x.value * Sigmoid(x.value * beta));
}

const lionet::Registration<lionet::Layer> kSwish({"Swish"}, {Swish, lionet::Layer::kByFeature});

}  // namespace
