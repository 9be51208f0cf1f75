// The layers that tell each token of a sequence its place p.
//
// kPositionEmbedding  y = x + the table's row p. Parameter: the table [max_length, width]. Its rows
//                     may start after one for padding, or be resized to an image's patches.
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

// [to, from]: PyTorch's bicubic resizing, which is Keys's cubic with a = -3/4 between the centres
// of pixels, and repeats those at the edges.
Value CubicWeights(Graph& graph, int64_t from, int64_t to) {
  std::vector<float> weights(to * from);
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * from / to - 0.5;
    const auto left = static_cast<int64_t>(std::floor(centre));
    for (int64_t j = left - 1; j <= left + 2; ++j) {
      const double x = std::abs(centre - static_cast<double>(j));
      weights[i * from + std::clamp<int64_t>(j, 0, from - 1)] += static_cast<float>(
          x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : ((3.75 - 0.75 * x) * x - 6) * x + 3);
    }
  }
  return Constant(graph, {to, from}, std::move(weights));
}

// table [others + side^2, width] -> [length, width], whose last rows are the grid's.
Value ResizedToGrid(Value table, const PositionProto& conf, int64_t length) {
  const int64_t height = conf.grid_height();
  const int64_t across = conf.grid_width();
  const int64_t others = length - height * across;
  const int64_t side = std::llround(std::sqrt(std::max<int64_t>(table.size(0) - others, 1)));
  if (others < 0 || others == length || others + side * side != table.size(0)) {
    throw BadInput(
        "its {} tokens must end with a grid of {}x{}, and its {} rows must be one for each other "
        "token and then a square",
        length, height, across, table.size(0));
  }
  if (height == side && across == side) return table;
  // Resizes the first axis of [side, other, width], which becomes the second.
  const auto resize = [&](Value grid, int64_t size) {
    const Value rows =
        MatMul(CubicWeights(table.graph(), side, size), Reshape(grid, {side, -1}), {.exact = true});
    return Transpose(Reshape(rows, {size, -1, table.size(1)}), {1, 0, 2});
  };
  const Value grid = resize(resize(Slice(table, 0, others, side * side), height), across);
  const Value patches = Reshape(grid, {height * across, -1});
  return others == 0 ? patches : Concat({Slice(table, 0, 0, others), patches}, 0);
}

Tensor PositionEmbedding(LayerContext& layer) {
  const PositionProto& conf = layer.conf().position_conf();
  const Tensor x = layer.SourceShare(0);
  const TimeAxis time(layer, x);
  const bool has_grid = conf.has_grid_height() || conf.has_grid_width();
  const int64_t first = conf.has_padding_index() ? int64_t{conf.padding_index()} + 1 : 0;
  const int64_t rows = conf.has_max_length() ? conf.max_length() : first + time.context();
  if (!has_grid && rows < first + time.context()) {
    throw BadInput("`max_length: {}` is less than its sequences' length of {}{}", rows,
                   time.context(), first > 0 ? ", with the rows up to `padding_index`" : "");
  }
  const int64_t width = x.value.size(-1);
  ParameterSpec spec{.role = "weight",
                     .shape = {rows, time.is_time() ? layer.SourceFeatures(0) : width},
                     .fan_in = 1};
  if (time.is_time()) spec.feature_axis = 1;
  Value table = layer.Parameter(spec);
  if (has_grid) table = ResizedToGrid(table, conf, time.context());
  if (conf.has_padding_index()) {
    return x.With(x.value + Select(time.Marks(conf.padding_index()), Slice(table, 0, first - 1, 1),
                                   Slice(table, 0, first, time.length())));
  }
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

LayerTraits PositionTraits(const LayerProto& conf) {
  return {.flow = Flow::kElementwise, .last_is_mask = conf.position_conf().has_padding_index()};
}

const Registration<Layer> kPositionLayers[] = {
    {{"kPositionEmbedding"},
     {.build = PositionEmbedding, .split = Layer::kByFeature, .traits = PositionTraits}},
    {{"kRotary"},
     {.build = RotaryPositions,
      .traits =
          Always({.required = "rotary_conf.head_size", .flow = Flow::kAlongAxis, .axis = -1})}},
};

}  // namespace
}  // namespace lionet
