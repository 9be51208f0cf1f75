// For each head, softmax(scale * q k^T) v over a sequence. The output joins the heads. Each
// `num_heads` / `num_kv_heads` heads in a row share their keys and values.
// Sources: one with all queries, then keys, then values, or those three; then, if the settings ask
// for it, one that gives the lengths or the padded indices. The products before and after it are
// kInnerProducts of their own.
#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"
#include "lionet/reader.h"
#include "net/layers/time_axis.h"
#include "net/layout.h"

namespace lionet {
namespace {

std::vector<Tensor> Sources(LayerContext& layer) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const bool has_lengths = conf.lengths() || conf.has_padding_index();
  const int count = layer.source_count() - (has_lengths ? 1 : 0);
  if (conf.lengths() && conf.has_padding_index()) {
    throw BadInput("set `lengths` or `padding_index`, not both");
  }
  if (count != 1 && count != 3) {
    throw BadInput(
        "it takes one source with the queries, keys and values, or one for each{}, but has {}",
        has_lengths ? ", and then one for the lengths" : "", layer.source_count());
  }
  std::vector<Tensor> sources;
  sources.reserve(count);
  for (int i = 0; i < count; ++i) sources.push_back(layer.Source(i));
  return sources;
}

// The size of a head. `groups` is the number of heads of keys and values.
int64_t HeadSize(const std::vector<Tensor>& sources, int64_t heads, int64_t groups) {
  if (heads % groups != 0)
    throw BadInput("`num_kv_heads: {}` must divide `num_heads: {}`", groups, heads);
  const int64_t width = sources[0].value.size(-1);
  const int64_t parts = sources.size() == 1 ? heads + 2 * groups : heads;
  if (width % parts != 0) {
    throw BadInput(
        "its {} values are not the queries, keys and values of {} of one size; make those of its "
        "first source a multiple of {}, as by the `num_output` before it",
        width * (heads + 2 * groups) / parts, Counted(heads, "head"), parts);
  }
  Shape shape = sources[0].value.shape();
  shape.back() = width / parts * groups;
  for (size_t i = 1; i < sources.size(); ++i) {
    if (sources[i].value.shape() == shape && !sources[i].channels_last) continue;
    throw BadInput("its queries, keys and values must have one shape{}, but have {} and {}",
                   groups == heads ? "" : " for each head", SampleShape(sources[0]),
                   SampleShape(sources[i]));
  }
  return width / parts;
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
Value Padding(LayerContext& layer, const TimeAxis& time) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const int source = layer.source_count() - 1;
  const auto index = static_cast<float>(conf.padding_index());
  if (time.is_unrolled()) {
    const Value by_step = Reshape(layer.Indices(source, 0, std::nullopt), {time.length(), -1});
    return Transpose(Equal(by_step, index), {1, 0});
  }
  const Value indices = Flatten(layer.Source(source)).value;
  if (indices.size(1) != time.length() && !conf.padding_at_end()) {
    throw BadInput(
        "under `padding_index`, its last source must give an index for each of the {} places of a "
        "sequence, but gives {}; for other sequences, use `lengths`",
        time.length(), indices.size(1));
  }
  return StopGradient(Equal(indices, index));
}

AttentionOptions Options(LayerContext& layer, const TimeAxis& time) {
  const AttentionProto& conf = layer.conf().attention_conf();
  AttentionOptions options{.causal = conf.causal(),
                           .window = conf.window(),
                           .segments = layer.PackedField(kSegmentsField)};
  if (conf.has_scale()) options.scale = conf.scale();
  if (layer.training() && conf.dropout_ratio() > 0) {
    options.dropout = conf.dropout_ratio();
    options.noise = layer.DrawNoise();
  }
  if (time.generating()) {
    if (!conf.causal() || conf.lengths()) {
      throw BadInput(
          "text is generated one token at a time, which needs `causal` and no `lengths`");
    }
    if (conf.has_padding_index()) layer.SourceFeatures(layer.source_count() - 1);  // None comes.
    options.offset = Slice(time.Positions(time.context()), 0, 0, 1);
  } else if (conf.lengths()) {
    options.lengths = GivenLengths(layer, time.sequences());
  } else if (conf.has_padding_index() && conf.padding_at_end()) {
    options.lengths = Sum(1 - Padding(layer, time), 1);
  } else if (conf.has_padding_index()) {
    options.mask = 1 - Padding(layer, time);
  }
  return options;
}

// Writes this run's x [N, T, G, D] from `offset` on into a cache [N, context, G, D] that lasts from
// run to run, and returns the cache.
Value Cached(LayerContext& layer, Value x, Value offset) {
  Shape shape = x.shape();
  shape[1] = layer.context();
  const Value token = Count(layer.graph(), {layer.context()}) - offset;
  const Value is_new = Greater(token, -1) * Greater(static_cast<float>(x.size(1)), token);
  return layer.Carry(shape, [&](Value cache) {
    return Select(Reshape(is_new, {1, -1, 1, 1}), x.size(1) == 1 ? x : Gather(x, token, 1), cache);
  });
}

Tensor MultiHeadAttention(LayerContext& layer) {
  const AttentionProto& conf = layer.conf().attention_conf();
  const std::vector<Tensor> sources = Sources(layer);
  const TimeAxis time(layer, sources[0]);
  const int64_t heads = conf.num_heads();
  const int64_t groups = conf.has_num_kv_heads() ? conf.num_kv_heads() : heads;
  const int64_t size = HeadSize(sources, heads, groups);
  const AttentionOptions options = Options(layer, time);

  // Workers share whole groups. The op numbers its heads from 0 when it draws, so with dropout they
  // all stay on one worker.
  const int64_t group_width = heads / groups * size;
  FeatureRange own{0, groups};
  if (time.is_time() && conf.dropout_ratio() == 0) {
    const FeatureRange share = layer.FeatureShare(heads * size, group_width);
    own = {share.first / group_width, share.count / group_width};
  }
  const bool is_packed = sources.size() == 1;
  const Value first = time.Parts(sources[0].value, size);
  const auto take = [&](int which, int64_t start, int64_t per_group) {
    const Value all = is_packed || which == 0 ? first : time.Parts(sources[which].value, size);
    return time.BatchFirst(
        Slice(all, 2, (is_packed ? start : 0) + own.first * per_group, own.count * per_group));
  };
  const Value q = take(0, 0, heads / groups);
  Value k = take(1, heads, 1);
  Value v = take(2, heads + groups, 1);
  if (options.offset) {
    k = Cached(layer, k, *options.offset);
    v = Cached(layer, v, *options.offset);
  }
  return time.Output(Attention(q, k, v, options));
}

LayerTraits AttentionTraits(const LayerProto& conf) {
  return {.required = "attention_conf.num_heads",
          .flow = Flow::kAlongAxis,
          .axis = -1,
          .last_is_mask = conf.attention_conf().has_padding_index()};
}

const Registration<Layer> kAttentionLayer({"kAttention"}, {.build = MultiHeadAttention,
                                                           .split = Layer::kByFeature,
                                                           .traits = AttentionTraits});

}  // namespace
}  // namespace lionet
