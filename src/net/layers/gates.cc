#include "net/layers/gates.h"

#include <string>

#include "base/fail.h"

namespace lionet {

std::vector<Value> Gates::FromState(Value h) const {
  return Split(MatMul(h, recurrent, {.transpose_b = true}), 1, std::ssize(from_input));
}

Gates ReadGates(LayerContext& layer, const GateSettings& settings) {
  Tensor source = layer.Source(0);
  if (source.is_sequence) source.value = Transpose(layer.FromRows(Rows(source)).value, {1, 0, 2});
  const Value x = Rows(source);  // Step after step.
  const int64_t hidden = settings.hidden;
  const int64_t matrices = 2 * std::ssize(settings.letters);
  const int64_t all = 3 * std::ssize(settings.letters);
  const int listed = layer.conf().param_size();
  if (listed > matrices && listed < all) {
    throw BadInput("it has {} `param` blocks; list {} for no biases, or {} with them", listed,
                   matrices, all);
  }
  const auto read = [&](char kind, const Shape& shape, int64_t fan_in) {
    std::vector<Value> values;
    for (const char gate : settings.letters) {
      values.push_back(
          layer.Parameter({.role = std::string{kind, gate},
                           .shape = shape,
                           .fan_in = fan_in,
                           .fill = gate == settings.starts_open && fan_in == 0 ? 1.0F : 0.0F}));
    }
    return values;
  };
  const std::vector<Value> weights = read('W', {hidden, x.size(1)}, x.size(1));
  const std::vector<Value> recurrent = read('U', {hidden, hidden}, hidden);
  const bool biased = listed < matrices ? settings.bias : listed > matrices;
  const std::vector<Value> biases = biased ? read('b', {hidden}, 0) : std::vector<Value>();

  std::vector<Value> from_input;
  for (size_t gate = 0; gate < weights.size(); ++gate) {
    MatMulOptions options{.transpose_b = true};
    if (biased) options.bias = biases[gate];
    from_input.push_back(MatMul(x, weights[gate], options));
  }
  return {from_input, Concat(recurrent, 0)};
}

Tensor Recur(LayerContext& layer, const Gates& gates, const Values& state, const Cell& cell) {
  const Value outputs = layer.Unroll(gates.from_input, state, cell);
  if (layer.length() == 0) return {outputs};
  return layer.FromRows(Transpose(Reshape(outputs, {layer.length(), layer.rows(), -1}), {1, 0, 2}));
}

Value FirstState(LayerContext& layer, int64_t hidden) {
  if (layer.source_count() < 2) return Fill(layer.graph(), {layer.rows(), hidden}, 0);
  const LayerProto& conf = layer.conf();
  if (layer.steps() > 1 &&
      (conf.unroll_conn_type_size() < 2 || conf.unroll_conn_type(1) != kUnrollFirstToLast)) {
    throw BadInput(
        "its second source is its state before the first time step, so its second "
        "`unroll_conn_type` must be kUnrollFirstToLast");
  }
  const Value h = Flatten(layer.Source(1)).value;
  if (h.size(1) != hidden) {
    throw BadInput("its first state '{}' has {} values a sample, but `dim_hidden` is {}",
                   conf.srclayers(1), h.size(1), hidden);
  }
  return Slice(h, 0, 0, layer.rows());
}

}  // namespace lionet
