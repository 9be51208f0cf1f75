// The table's row for each id of a sequence, [N, length] -> [N, length, feature_dim], or else for
// the source's index at this time step; times `scale`.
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
  return layer.FromRows(Gather(table, indices) * conf.scale());
}

const Registration<Layer> kEmbeddingLayer(
    {"kEmbedding"},
    {.build = Embedding,
     .split = Layer::kByFeature,
     .traits = Always({.required = "embedding_conf.vocab_size", .flow = Flow::kLooksUp})});

}  // namespace
}  // namespace lionet
