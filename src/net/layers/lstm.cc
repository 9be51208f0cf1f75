// Long short-term memory. From x [N, in], and h and c [N, hidden] of the step before, with
// a(k) = x Wk^T + bk + h Uk^T for each gate k:
//   c' = sigmoid(a(f)) * c + sigmoid(a(i)) * tanh(a(g));  y = h' = sigmoid(a(o)) * tanh(c')
// Sources: x, then optionally the first h. The first c is 0.
// Parameters: Wi, Wf, Wg, Wo, Ui, Uf, Ug, Uo, bi, bf, bg, bo.
#include "lionet/layer.h"
#include "net/layers/gates.h"

namespace lionet {
namespace {

Tensor Lstm(LayerContext& layer) {
  const LSTMProto& conf = layer.conf().lstm_conf();
  const Gates gates = ReadGates(layer, {"ifgo", conf.dim_hidden(), conf.bias_term(), 'f'});
  const auto cell = [&](const Values& x, const Values& state) {
    const Values u = gates.FromState(state[0]);
    const Value input = Sigmoid(x[0] + u[0]);
    const Value forget = Sigmoid(x[1] + u[1]);
    const Value candidate = Tanh(x[2] + u[2]);
    const Value output = Sigmoid(x[3] + u[3]);
    const Value kept = forget * state[1];
    const Value c = kept + input * candidate;
    return Values{output * Tanh(c), c};
  };
  const Value h = FirstState(layer, conf.dim_hidden());
  return Recur(layer, gates, {h, Fill(layer.graph(), h.shape(), 0)}, cell);
}

const Registration<Layer> kLstmLayer({"kLSTM"},
                                     {.build = Lstm,
                                      .traits = Always({.required = "lstm_conf.dim_hidden"})});

}  // namespace
}  // namespace lionet
