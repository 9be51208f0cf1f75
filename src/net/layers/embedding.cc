// y [N, feature_dim]: the table's row at the source's index for this time step.
// Parameter: the table [vocab_size, feature_dim].
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor Embedding(LayerContext& layer) {
  const EmbeddingProto& conf = layer.conf().embedding_conf();
  const Value indices = layer.Indices(0, 0, conf.vocab_size());
  layer.FeatureShare(conf.feature_dim(), 1);
  const Value table = layer.Parameter({.role = "weight",
                                       .shape = {conf.vocab_size(), conf.feature_dim()},
                                       .fan_in = 1,
                                       .feature_axis = 1});
  return {Gather(table, indices)};
}

const Registration<Layer> kEmbeddingLayer({"kEmbedding"}, {Embedding, Layer::kByFeature});

}  // namespace
}  // namespace lionet
