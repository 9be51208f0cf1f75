// A gated recurrent unit. From x [N, in] and its own output h [N, hidden] of the step before:
//   z = sigmoid(x Wz^T + bz + h Uz^T);  r = sigmoid(x Wr^T + br + h Ur^T)
//   c = tanh(x Wc^T + bc + r * (h Uc^T));  y = z * h + (1 - z) * c
// Sources: x, then optionally the first h. Parameters: Wz, Wr, Wc, Uz, Ur, Uc, bz, br, bc.
#include "lionet/layer.h"
#include "net/layers/gates.h"

namespace lionet {
namespace {

Tensor Gru(LayerContext& layer) {
  const GRUProto& conf = layer.conf().gru_conf();
  const Gates gates = ReadGates(layer, {"zrc", conf.dim_hidden(), conf.bias_term()});
  const auto cell = [&](const Values& x, const Values& state) {
    const Value h = state[0];
    const Values u = gates.FromState(h);
    const Value z = Sigmoid(x[0] + u[0]);
    const Value r = Sigmoid(x[1] + u[1]);
    const Value c = Tanh(x[2] + r * u[2]);
    return Values{c + z * (h - c)};
  };
  return Recur(layer, gates, {FirstState(layer, conf.dim_hidden())}, cell);
}

const Registration<Layer> kGruLayer({"kGRU"},
                                    {.build = Gru,
                                     .traits = Always({.required = "gru_conf.dim_hidden"})});

}  // namespace
}  // namespace lionet
