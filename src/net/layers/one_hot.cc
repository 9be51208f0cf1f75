// A vector of `vocab_size` for each id of a sequence, or else for the source's index at this time
// step: 1 at that index, and 0 elsewhere.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor OneHotVectors(LayerContext& layer) {
  const int64_t size = layer.conf().onehot_conf().vocab_size();
  if (size > 1 << 24) throw BadInput("`vocab_size: {}` is past the limit of 2^24", size);
  return layer.FromRows(OneHot(layer.Indices(0, 0, size), size));
}

const Registration<Layer> kOneHotLayer({"kOneHot"},
                                       {.build = OneHotVectors,
                                        .traits = Always({.required = "onehot_conf.vocab_size",
                                                          .flow = Flow::kLooksUp})});

}  // namespace
}  // namespace lionet
