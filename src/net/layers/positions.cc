// The layers that tell each token of a sequence its place p.
//
// kPositionEmbedding  y = x + the table's row p. Parameter: the table [max_length, width].
// kRotary             In each head of D features, turns the pair (x[i], x[i + D / 2]) by the angle
//                     p * theta^(-2 i / D). The product of a query and a key then depends only on
//                     their distance, so packed documents need not count their places anew.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "lionet/layer.h"
#include "lionet/reader.h"
#include "net/layers/time_axis.h"

namespace lionet {
namespace {

Tensor PositionEmbedding(LayerContext& layer) {
  const PositionProto& conf = layer.conf().position_conf();
  const Tensor x = layer.SourceShare(0);
  const TimeAxis time(layer, x);
  const int64_t rows = conf.has_max_length() ? conf.max_length() : time.context();
  if (rows < time.context()) {
    throw BadInput("`max_length: {}` is less than its sequences' length of {}", rows,
                   time.context());
  }
  const int64_t width = x.value.size(-1);
  ParameterSpec spec{.role = "weight",
                     .shape = {rows, time.is_time() ? layer.SourceFeatures(0) : width},
                     .fan_in = 1};
  if (time.is_time()) spec.feature_axis = 1;
  const Value table = layer.Parameter(spec);
  if (const std::optional<Value> places = layer.PackedField(kPositionsField)) {
    return x.With(x.value + Gather(table, *places));
  }
  const Value added = time.generating() ? Gather(table, time.Positions(time.context()))
                                        : Slice(table, 0, 0, time.length());
  const Shape by_place = time.is_unrolled() ? Shape{-1, 1, 1, width} : Shape{1, -1, 1, width};
  return x.With(Reshape(time.Parts(x.value, width) + Reshape(added, by_place), x.value.shape()));
}

// In radians a token. `factor` slows all pairs down or, as in Llama 3, only those that turned few
// times over the `original_length`, with a ramp between `low_turns` and `high_turns`.
std::vector<float> Frequencies(const RotaryProto& conf) {
  if (conf.low_turns() >= conf.high_turns())
    throw BadInput("`low_turns` must be below `high_turns`");
  std::vector<float> frequencies(conf.head_size() / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double plain =
        std::pow(double{conf.theta()}, -static_cast<double>(i) / frequencies.size());
    const double turns = conf.original_length() * plain / (2 * std::numbers::pi);
    const double kept =
        std::clamp((turns - conf.low_turns()) / (conf.high_turns() - conf.low_turns()), 0.0, 1.0);
    frequencies[i] = static_cast<float>(plain * (kept + (1 - kept) / conf.factor()));
  }
  return frequencies;
}

Tensor RotaryPositions(LayerContext& layer) {
  const RotaryProto& conf = layer.conf().rotary_conf();
  const Tensor x = layer.Source(0);
  const TimeAxis time(layer, x);
  if (conf.head_size() % 2 != 0 || x.value.size(-1) % conf.head_size() != 0) {
    throw BadInput("`head_size: {}` must be even, and divide its source's width of {}",
                   conf.head_size(), x.value.size(-1));
  }
  const Value heads = time.BatchFirst(time.Parts(x.value, conf.head_size()));
  const std::vector<float> frequencies = Frequencies(conf);
  // The angle is rounded to a float, as the published models' was.
  std::vector<float> cosines;
  std::vector<float> sines;
  for (int64_t place = 0; place < time.context(); ++place) {
    for (const float frequency : frequencies) {
      cosines.push_back(std::cos(static_cast<float>(place) * frequency));
      sines.push_back(std::sin(static_cast<float>(place) * frequency));
    }
  }
  const auto table = [&](const std::vector<float>& numbers) {
    const Value all = Constant(layer.graph(), {time.context(), std::ssize(frequencies)}, numbers);
    return time.generating() ? Gather(all, time.Positions(time.context()))
                             : Slice(all, 0, 0, time.length());
  };
  return time.Output(Rotate(heads, table(cosines), table(sines)));
}

const Registration<Layer> kPositionLayers[] = {
    {{"kPositionEmbedding"},
     {.build = PositionEmbedding,
      .split = Layer::kByFeature,
      .traits = Always({.flow = Flow::kElementwise})}},
    {{"kRotary"},
     {.build = RotaryPositions,
      .traits =
          Always({.required = "rotary_conf.head_size", .flow = Flow::kAlongAxis, .axis = -1})}},
};

}  // namespace
}  // namespace lionet
