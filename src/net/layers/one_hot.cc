// y [N, vocab_size]: 1 at the source's index for this time step, and 0 elsewhere.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor OneHotVectors(LayerContext& layer) {
  const int64_t size = layer.conf().onehot_conf().vocab_size();
  if (size > 1 << 24) throw BadInput("`vocab_size: {}` is past the limit of 2^24", size);
  return {OneHot(layer.Indices(0, 0, size), size)};
}

const Registration<Layer> kOneHotLayer({"kOneHot"}, {OneHotVectors});

}  // namespace
}  // namespace lionet
