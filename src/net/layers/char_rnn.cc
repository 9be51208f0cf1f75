// Windows of a text, [N, T + 1], where T is `char_rnn_conf.unroll_len`: each byte's place in the
// vocabulary. kOneHot and kEmbedding read column t at time step t, and kRNNLabel column t + 1.
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor CharacterWindows(LayerContext& layer) {
  return {layer.Records({int64_t{layer.conf().char_rnn_conf().unroll_len()} + 1})};
}

const Registration<Layer> kCharRnnLayer({"kCharRNN"}, {CharacterWindows});

}  // namespace
}  // namespace lionet
