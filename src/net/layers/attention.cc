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

// One with the queries, keys and values, or one for each.
std::vector<Tensor> Sources(LayerContext& layer) {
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
  std::vector<Tensor> sources = {layer.Source(0)};
  for (int i = 1; i < count; ++i) {
    const Tensor next = sources.emplace_back(layer.Source(i));
    if (JobShape(next) != JobShape(sources[0]) || next.channels_last != sources[0].channels_last) {
      throw BadInput("its queries, keys and values must have one shape, but have {} and {}",
                     SampleShape(sources[0]), SampleShape(next));
    }
  }
  return sources;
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

AttentionOptions Options(LayerContext& layer, bool over_time, int64_t sequences, int64_t length) {
  const AttentionProto& conf = layer.conf().attention_conf();
  AttentionOptions options{.causal = conf.causal()};
  if (conf.has_scale()) options.scale = conf.scale();
  if (layer.training() && conf.dropout_ratio() > 0) {
    options.dropout = conf.dropout_ratio();
    options.noise = layer.DrawNoise();
  }
  if (over_time && Generates(layer)) {
    if (!conf.causal() || conf.lengths()) {
      throw BadInput(
          "text is generated one token at a time, which needs `causal` and no `lengths`");
    }
    if (conf.has_padding_index()) layer.SourceFeatures(layer.source_count() - 1);  // None comes.
    options.offset = layer.Positions(layer.context());
  } else if (conf.lengths()) {
    options.lengths = GivenLengths(layer, sequences);
  } else if (conf.has_padding_index() && conf.padding_at_end()) {
    options.lengths = Sum(1 - Padding(layer, over_time, length), 1);
  } else if (conf.has_padding_index()) {
    options.mask = 1 - Padding(layer, over_time, length);
  }
  return options;
}

// Writes one time step's k and v at `place` in a cache that lasts from run to run, and gives
// `attend` the whole cache in their stead. The cache has a row for each time step.
Value WithCache(LayerContext& layer, const Values& qkv, Value place,
                const std::function<Value(const Values&)>& attend) {
  const Value is_now = Equal(Count(layer.graph(), {layer.context(), 1}), place);
  const Value empty = Fill(layer.graph(), {layer.context(), qkv[1].type().elements()}, 0);
  return layer.Unroll(qkv, {qkv[0], empty, empty}, [&](const Values& now, const Values& state) {
    const Value keys = Select(is_now, Reshape(now[1], {1, -1}), state[1]);
    const Value values = Select(is_now, Reshape(now[2], {1, -1}), state[2]);
    return Values{Reshape(attend({now[0], keys, values}), now[0].shape()), keys, values};
  });
}

Tensor MultiHeadAttention(LayerContext& layer) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const std::vector<Tensor> sources = Sources(layer);
  const Value first = sources[0].value;
  const bool over_time = IsOverTime(layer, sources[0]);
  const int64_t total = first.size(-1) * std::ssize(sources);
  if (total % (3 * int64_t{conf.num_heads()}) != 0) {
    throw BadInput(
        "its {} values are not the queries, keys and values of {} of one size; make them a "
        "multiple of 3 times `num_heads`, as by the `num_output` before it",
        total, Counted(conf.num_heads(), "head"));
  }
  const int64_t width = total / 3;
  const int64_t depth = width / conf.num_heads();
  const int64_t sequences = over_time ? layer.rows() : first.size(0);
  const AttentionOptions options =
      Options(layer, over_time, sequences, over_time ? layer.steps() : first.size(1));
  // The op numbers its heads from 0 when it draws, so with dropout they stay on one worker.
  const bool splits = over_time && conf.dropout_ratio() == 0 && !options.offset;
  const FeatureRange share = splits ? layer.FeatureShare(width, depth) : FeatureRange{0, width};
  const int64_t heads = share.count / depth;

  Values qkv;
  for (const Tensor& source : sources) {
    const int64_t count = first.size(-1) / width;
    const Value own = Slice(Reshape(source.value, {-1, count, width}), 2, share.first, share.count);
    for (const Value part : Split(own, 1, count)) qkv.push_back(part);
  }
  // Over time the rows are [T, N], and the op takes them as they lie.
  const auto attend = [&](const Values& x) {
    const auto by_head = [&](Value rows) {
      return over_time ? Transpose(Reshape(rows, {-1, sequences, heads, depth}), {1, 0, 2, 3})
                       : Reshape(rows, {sequences, -1, heads, depth});
    };
    const Value y = Attention(by_head(x[0]), by_head(x[1]), by_head(x[2]), options);
    return over_time ? Transpose(y, {1, 0, 2, 3}) : y;
  };
  Shape shape = first.shape();
  shape.back() = share.count;
  return {Reshape(options.offset ? WithCache(layer, qkv, *options.offset, attend) : attend(qkv),
                  shape)};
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
