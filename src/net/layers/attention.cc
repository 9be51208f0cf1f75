// A transformer's layers. A sequence is the time steps of samples [width] or, as an image's patches
// are, one sample [length, width].
//
// kAttention          For each head, softmax(scale * q k^T) v over the sequence; the output joins
//                     the heads. Sources: one of 3 * width, with all queries, then keys, then
//                     values, or those three; then, if the settings ask for it, one that gives the
//                     lengths or the padded indices. The products before and after it are
//                     kInnerProducts of their own.
// kPositionEmbedding  y = x + the table's row for x's place in the sequence.
//                     Parameter: the table [max_length, width].
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

bool Generates(const LayerContext& layer) { return layer.steps() != layer.context(); }

// Whether the sequence is the layer's time steps.
bool IsOverTime(const LayerContext& layer, const Tensor& x) {
  if (x.value.rank() == 2 && layer.context() > 1) return true;
  if (x.value.rank() == 3 && !x.channels_last) return false;
  throw BadInput(
      "it needs a sequence, but its source gives samples of {} at {}; set the net's `unroll_len`, "
      "or make samples of length x width with kReshape and kTranspose",
      SampleShape(x), Counted(layer.context(), "time step"));
}

bool HasLengths(const AttentionProto& conf) { return conf.lengths() || conf.has_padding_index(); }

Tensor PackedSources(LayerContext& layer) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const int count = layer.source_count() - (HasLengths(conf) ? 1 : 0);
  if (conf.lengths() && conf.has_padding_index()) {
    throw BadInput("set `lengths` or `padding_index`, not both");
  }
  if (count != 1 && count != 3) {
    throw BadInput(
        "it takes one source with the queries, keys and values, or one for each{}, but "
        "has {}",
        HasLengths(conf) ? ", and then one for the lengths" : "", layer.source_count());
  }
  const Tensor first = layer.Source(0);
  Values parts = {first.value};
  for (int i = 1; i < count; ++i) {
    const Tensor next = layer.Source(i);
    if (JobShape(next) != JobShape(first) || next.channels_last != first.channels_last) {
      throw BadInput("its queries, keys and values must have one shape, but have {} and {}",
                     SampleShape(first), SampleShape(next));
    }
    parts.push_back(next.value);
  }
  return first.With(Concat(parts, -1));
}

// [sequences].
Value GivenLengths(LayerContext& layer, int64_t sequences) {
  const Value given = Flatten(layer.Source(layer.source_count() - 1)).value;
  if (given.size(1) != 1) {
    throw BadInput(
        "under `lengths`, its last source must give one length a sample, but gives {} values",
        given.size(1));
  }
  return Slice(given, 0, 0, sequences);
}

// [N, T]: 1 where the last source has `padding_index`.
Value Padding(LayerContext& layer, bool over_time, int64_t length) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const int source = layer.source_count() - 1;
  const auto index = static_cast<float>(conf.padding_index());
  if (over_time) {
    const Value by_step = Reshape(layer.Indices(source, 0, std::nullopt), {length, -1});
    return Transpose(Equal(by_step, index), {1, 0});
  }
  const Value indices = Flatten(layer.Source(source)).value;
  if (indices.size(1) != length && !conf.padding_at_end()) {
    throw BadInput(
        "under `padding_index`, its last source must give an index for each of the {} places of a "
        "sequence, but gives {}; for other sequences, use `lengths`",
        length, indices.size(1));
  }
  return StopGradient(Equal(indices, index));
}

// qkv [T, N, 3 * width], padding [N, T] -> [T, N, width].
// The op hides the end of a sequence, and padding may lie anywhere. So each sequence is sorted,
// with its tokens first and in their order, and the outputs then go back to their places.
Value AttendPastPadding(Value qkv, Value padding, int64_t heads, const AttentionOptions& options) {
  const int64_t length = qkv.size(0);
  const Value steps = Count(qkv.graph(), {length});
  const auto column = [&](Value x) { return Reshape(x, {-1, length, 1}); };
  const auto row = [&](Value x) { return Reshape(x, {-1, 1, length}); };
  const auto total = [&](Value x) { return Reshape(Sum(x, 2), {-1, length}); };
  const auto reorder = [](Value x, Value order) {
    return Transpose(GatherEachOwn(Transpose(x, {1, 0, 2}), 1, order), {1, 0, 2});
  };
  const Value key = steps + padding * static_cast<float>(length);
  const Value place = total(Greater(column(key), row(key)));  // Where each step goes.
  const Value origin = total(Equal(row(place), column(steps)) * row(steps));
  // Padding that has moved behind later tokens would see them. It gets zeros instead.
  const Value back = options.causal ? Select(Greater(place, steps), -1, place) : place;
  return reorder(Attention(reorder(qkv, origin), heads, options), back);
}

// One time step, qkv [N, 3 * width], against the keys and values that earlier runs have kept.
Value AttendToPast(LayerContext& layer, Value qkv) {
  const AttentionProto& conf = layer.conf().attention_conf();
  if (!conf.causal() || conf.lengths()) {
    throw BadInput("text is generated one token at a time, which needs `causal` and no `lengths`");
  }
  if (conf.has_padding_index()) layer.SourceFeatures(layer.source_count() - 1);  // None comes.
  const int64_t heads = qkv.size(0) * conf.num_heads();
  const int64_t size = qkv.size(1) / 3 / conf.num_heads();
  const float scale = conf.has_scale() ? conf.scale() : 1 / std::sqrt(static_cast<float>(size));
  const Value ahead = Count(layer.graph(), {layer.context()}) - layer.Positions(layer.context());
  const Value is_now = Reshape(Equal(ahead, 0), {1, -1, 1});
  const auto cell = [&](const Values& now, const Values& state) {
    const auto by_head = [&](Value x) { return Reshape(x, {heads, 1, size}); };
    const Value keys = Select(is_now, by_head(now[1]), state[1]);
    const Value values = Select(is_now, by_head(now[2]), state[2]);
    const Value scores = MatMul(by_head(now[0]), keys, {.transpose_b = true}) * scale;
    const Value weights = Softmax(Select(Greater(ahead, 0), -1e30F, scores));
    return Values{Reshape(MatMul(weights, values), now[0].shape()), keys, values};
  };
  const Values parts = Split(qkv, 1, 3);
  const Value past = Fill(layer.graph(), {heads, layer.context(), size}, 0);
  return layer.Unroll(parts, {parts[0], past, past}, cell);
}

Tensor MultiHeadAttention(LayerContext& layer) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const Tensor packed = PackedSources(layer);
  const bool over_time = IsOverTime(layer, packed);
  Value qkv = packed.value;
  int64_t heads = conf.num_heads();
  if (qkv.size(-1) % (3 * heads) != 0) {
    throw BadInput(
        "its {} values are not the queries, keys and values of {} of one size; make them a "
        "multiple of 3 times `num_heads`, as by the `num_output` before it",
        qkv.size(-1), Counted(heads, "head"));
  }
  if (over_time && Generates(layer)) return {AttendToPast(layer, qkv)};

  const int64_t sequences = over_time ? layer.rows() : qkv.size(0);
  AttentionOptions options{.causal = conf.causal()};
  if (conf.has_scale()) options.scale = conf.scale();
  if (conf.lengths()) options.lengths = GivenLengths(layer, sequences);
  if (layer.training() && conf.dropout_ratio() > 0) {
    options.dropout = conf.dropout_ratio();
    options.noise = layer.DrawNoise();
  }
  const auto attend = [&](Value x) {
    if (!conf.has_padding_index()) return Attention(x, heads, options);
    const Value padding = Padding(layer, over_time, x.size(0));
    options.lengths = Sum(1 - padding, 1);
    return conf.padding_at_end() ? Attention(x, heads, options)
                                 : AttendPastPadding(x, padding, heads, options);
  };
  if (!over_time) return {Transpose(attend(Transpose(qkv, {1, 0, 2})), {1, 0, 2})};
  // The op numbers its heads from 0 when it draws, so with dropout they stay on one worker.
  if (conf.dropout_ratio() == 0) {
    const int64_t width = qkv.size(1) / 3;
    const FeatureRange share = layer.FeatureShare(width, width / heads);
    heads = share.count / (width / heads);
    if (share.count < width) qkv = Slice(Reshape(qkv, {-1, 3, width}), 2, share.first, share.count);
  }
  const Value mixed = attend(Reshape(qkv, {layer.steps(), sequences, -1}));
  return {Reshape(mixed, {layer.steps() * sequences, -1})};
}

Tensor PositionEmbedding(LayerContext& layer) {
  const PositionProto& conf = layer.conf().position_conf();
  const Tensor x = layer.SourceShare(0);
  const bool over_time = IsOverTime(layer, x);
  const int64_t length = over_time ? layer.context() : x.value.size(1);
  const int64_t rows = conf.has_max_length() ? conf.max_length() : length;
  if (rows < length) {
    throw BadInput("`max_length: {}` is less than its sequences' length of {}", rows, length);
  }
  ParameterSpec spec{.role = "weight",
                     .shape = {rows, over_time ? layer.SourceFeatures(0) : x.value.size(2)},
                     .fan_in = 1};
  if (over_time) spec.feature_axis = 1;
  const Value table = layer.Parameter(spec);
  if (!over_time) return x.With(x.value + Slice(table, 0, 0, length));
  const Value places =
      Generates(layer) ? Gather(table, layer.Positions(length)) : Slice(table, 0, 0, length);
  const Value by_step = Reshape(x.value, {layer.steps(), layer.rows(), -1});
  return x.With(Reshape(by_step + Reshape(places, {layer.steps(), 1, -1}), x.value.shape()));
}

const Registration<Layer> kTransformerLayers[] = {
    {{"kAttention"}, {MultiHeadAttention, Layer::kByFeature}},
    {{"kPositionEmbedding"}, {PositionEmbedding, Layer::kByFeature}},
};

}  // namespace
}  // namespace lionet
