// y = exp(x) / its sum, over each of the `num_softmax_per_instance` equal parts of a flattened
// sample: [N, ...] -> [N, all else].
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor SoftmaxOfParts(LayerContext& layer) {
  const int parts = layer.conf().softmax_conf().num_softmax_per_instance();
  const Tensor x = Flatten(layer.Source(0));
  if (x.value.size(1) % parts != 0) {
    throw BadInput("`num_softmax_per_instance: {}` must divide the {} values of a sample", parts,
                   x.value.size(1));
  }
  const Value rows = Reshape(x.value, {-1, x.value.size(1) / parts});
  return x.With(Reshape(Softmax(rows), x.value.shape()));
}

const Registration<Layer> kSoftmaxLayer({"kSoftmax", "kCudnnSoftmax"}, {SoftmaxOfParts});

}  // namespace
}  // namespace lionet
