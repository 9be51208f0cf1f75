// The labels of a language model: at time step t, column t + 1 of its source [N, more than T].
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor NextIndices(LayerContext& layer) { return {layer.Indices(0, 1, std::nullopt)}; }

const Registration<Layer> kRnnLabelLayer(
    {"kRNNLabel"}, {.build = NextIndices,
                    .traits = Always({.role = Role::kLabels, .flow = Flow::kLooksUp, .ahead = 1})});

}  // namespace
}  // namespace lionet
