// A restricted Boltzmann machine: the two layers of one Gibbs chain. From the data v0 [N, vdim]:
//   h = sigmoid(v W^T + b), without the sigmoid under `gaussian`
//   s = a sample of h: Bernoulli or, under `gaussian`, h + normal(0, 1)
//   v = sigmoid(s W + a)
// which gives h0, and after `cd_k` rounds v and h. With those four held constant, the objective
//   h . (v W^T + b) + v . a - h0 . (v0 W^T + b) - v0 . a
// has contrastive divergence as its gradient. Both layers use W, so its gradient is halved.
// The reported loss is the sum of (v0 - v1)^2, for the first reconstruction v1.
//
// kRBMVis  source: the data;  parameters: W [hdim, vdim], a;  output: v0
// kRBMHid  source: its kRBMVis;  parameters: W, by `share_from`, and b;  output: h0
#include <algorithm>
#include <numbers>

#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Value Weights(LayerContext& layer, Value v) {
  return layer.Parameter({.role = "weight",
                          .shape = {layer.conf().rbm_conf().hdim(), v.size(1)},
                          .fan_in = v.size(1)});
}

// Box and Muller's transform.
Value Normal(LayerContext& layer, Value like) {
  const Value radius = Sqrt(Log(1 - layer.Uniform({like})) * -2);
  return radius * Cos(layer.Uniform({like}) * (2 * std::numbers::pi_v<float>));
}

Tensor VisibleUnits(LayerContext& layer) {
  const Value v0 = StopGradient(Flatten(layer.Source(0)).value);
  Weights(layer, v0);
  layer.Parameter({.role = "bias", .shape = {v0.size(1)}});
  return {v0};
}

Tensor HiddenUnits(LayerContext& layer) {
  const RBMProto& conf = layer.conf().rbm_conf();
  const Value v0 = layer.Source(0).value;
  const Value w = Weights(layer, v0);
  if (w.id() != layer.SourceParameter(0, 0).id()) {
    throw BadInput("its first `param` must be tied to the first of '{}', with `share_from`",
                   layer.conf().srclayers(0));
  }
  const Value a = layer.SourceParameter(0, 1);
  const Value b = layer.Parameter({.role = "bias", .shape = {conf.hdim()}});
  const auto drive = [&](Value v) { return MatMul(v, w, {.transpose_b = true, .bias = b}); };
  const auto hidden = [&](Value v) { return conf.gaussian() ? drive(v) : Sigmoid(drive(v)); };
  const auto visible = [&](Value h) {
    const Value sample = conf.gaussian() ? h + Normal(layer, h) : Greater(h, layer.Uniform({h}));
    return Sigmoid(MatMul(sample, w, {.bias = a}));
  };

  const Value h0 = hidden(v0);
  Value v = visible(h0);
  const Value error = v0 - v;
  layer.AddMetric("loss", Sum(error * error, 1));
  if (!layer.training()) return {h0};
  for (int round = 1; round < layer.job().train_one_batch().cd_conf().cd_k(); ++round) {
    v = visible(hidden(v));
  }
  // Both ends of the chain as one batch, so that W's gradient is one product.
  const Value both_h = StopGradient(Concat({hidden(v), -h0}, 0));
  layer.AddObjective(both_h * drive(StopGradient(Concat({v, v0}, 0))));
  layer.AddObjective(StopGradient(v - v0) * a);
  return {h0};
}

const Layer::Traits kTraits = Always({.has_objective = true, .required = "rbm_conf.hdim"});
const Registration<Layer> kRbmLayers[] = {
    {{"kRBMVis"}, {.build = VisibleUnits, .contrastive = true, .traits = kTraits}},
    {{"kRBMHid"}, {.build = HiddenUnits, .contrastive = true, .traits = kTraits}},
};

}  // namespace
}  // namespace lionet
