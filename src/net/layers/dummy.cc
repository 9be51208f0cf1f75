// The identity. Under `input` it has no source, and gives uniform numbers in [0, 1) of `shape`,
// whose first size is the batch. Under `output` its gradient is such numbers.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Dummy(LayerContext& layer) {
  const DummyProto& conf = layer.conf().dummy_conf();
  const auto random_input = [&] {
    Shape shape(conf.shape().begin(), conf.shape().end());
    shape[0] = layer.rows();
    return Tensor{layer.Uniform({Fill(layer.graph(), shape, 0)})};
  };
  const Tensor x = conf.input() ? random_input() : layer.Source(0);
  if (conf.output()) {
    layer.AddObjective(x.value * (layer.Uniform(x) * static_cast<float>(layer.batch())));
  }
  return x;
}

LayerTraits DummyTraits(const LayerProto& layer) {
  const DummyProto& conf = layer.dummy_conf();
  if (!conf.input()) return {.has_objective = conf.output(), .flow = Flow::kCopies};
  return {.role = Role::kGenerator, .has_objective = conf.output(), .required = "dummy_conf.shape"};
}

const Registration<Layer> kDummyLayer({"kDummy"}, {.build = Dummy, .traits = DummyTraits});

}  // namespace
}  // namespace lionet
