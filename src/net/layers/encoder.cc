// The ends of an encoder, which reads a whole sequence x [N, T, width] and answers for it.
//
// kClassToken        y [N, 1 + T, width] is a learnt token, and then x. An image [N, width, H, W]
//                    gives its pixels as tokens, row by row. Parameter: the token [1, 1, width].
// kSegmentEmbedding  y = x + the table's row 0 or, after the first separator, its row 1.
//                    Parameter: the table [num_segments, width].
// kSequencePool      y [N, width] is the mean, the maximum, the first or the last of the tokens
//                    that count. A sample in which none counts gives zeros.
#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"
#include "net/layers/time_axis.h"
#include "net/layout.h"

namespace lionet {
namespace {

// [N, T, width].
Value Tokens(LayerContext& layer, const Tensor& x) {
  const TimeAxis time(layer, x);
  const int64_t width = x.value.size(-1);
  return Reshape(time.BatchFirst(time.Parts(x.value, width)), {time.sequences(), -1, width});
}

// x [N, T, width] -> [N, 1, width].
Value Largest(Value x) { return GlobalPool(x, PoolMode::kMax); }

// [N, T, 1]: 1 at the first or the last 1 of each row of `marks`, which has that shape.
Value Outermost(Value marks, bool last) {
  const Value places = Count(marks.graph(), {1, marks.size(1), 1});
  const Value ranks = marks * (last ? places + 1 : static_cast<float>(marks.size(1)) - places);
  return StopGradient(marks * Equal(ranks, Largest(ranks)));
}

Tensor ClassToken(LayerContext& layer) {
  const Tensor source = layer.Source(0);
  const bool is_image = source.channels_last || source.value.rank() > 3;
  const Value x = is_image ? AsImage(source, source.value.rank() - 2).value : Tokens(layer, source);
  const int64_t samples = x.size(0);
  const int64_t width = x.size(-1);
  const Value token = layer.Parameter({.role = "weight", .shape = {1, 1, width}});
  return {.value =
              Concat({Broadcast(token, {samples, 1, width}), Reshape(x, {samples, -1, width})}, 1),
          .is_sequence = true};
}

Tensor SegmentEmbedding(LayerContext& layer) {
  const SegmentProto& conf = layer.conf().segment_conf();
  const Tensor source = layer.Source(0);
  const TimeAxis time(layer, source);
  const Value x = Tokens(layer, source);
  const Value table =
      layer.Parameter({.role = "weight", .shape = {conf.num_segments(), x.size(2)}, .fan_in = 1});
  Value added = Slice(table, 0, 0, 1);
  if (conf.has_separator_index()) {
    if (conf.num_segments() < 2) throw BadInput("a `separator_index` needs two segments");
    const Value first = Outermost(time.Marks(conf.separator_index()), false);
    // Without a separator, the first text ends after the last place.
    const Value places = Count(layer.graph(), {1, x.size(1), 1});
    const Value end = Select(Sum(first, 1), Sum(first * places, 1), static_cast<float>(x.size(1)));
    added = Select(Greater(places, end), Slice(table, 0, 1, 1), added);
  }
  return time.Output(Reshape(x + added, {x.size(0), x.size(1), 1, -1}));
}

Value Pooled(Value x, Value counts, SequencePoolProto::Method method) {
  constexpr float kLowest = -1e38F;
  if (method == SequencePoolProto::MAX) {
    return Select(Sum(counts, 1), Largest(Select(counts, x, kLowest)), 0);
  }
  if (method != SequencePoolProto::MEAN) counts = Outermost(counts, method == SequencePoolProto::LAST);
  return Sum(Select(counts, x, 0), 1) / Max(Sum(counts, 1), 1);
}

Tensor SequencePool(LayerContext& layer) {
  const SequencePoolProto& conf = layer.conf().sequence_pool_conf();
  const Tensor source = layer.Source(0);
  const TimeAxis time(layer, source);
  if (time.is_unrolled()) {
    throw BadInput("it pools a sequence, and not time steps; put a kStack before it");
  }
  const Value x = source.value;
  if (conf.skip() >= time.length()) {
    throw BadInput("`skip: {}` leaves none of its {}", conf.skip(),
                   Counted(time.length(), "token"));
  }
  if (conf.method() == SequencePoolProto::FIRST && !conf.has_padding_index()) {
    return Flatten({Slice(x, 1, conf.skip(), 1)});
  }
  Value counts =
      Greater(Count(layer.graph(), {1, time.length(), 1}) + 1, static_cast<float>(conf.skip()));
  if (conf.has_padding_index()) counts = counts * (1 - time.Marks(conf.padding_index()));
  return Flatten({Pooled(x, counts, conf.method())});
}

LayerTraits SegmentTraits(const LayerProto& conf) {
  return {.flow = Flow::kElementwise, .last_is_mask = conf.segment_conf().has_separator_index()};
}

LayerTraits PoolTraits(const LayerProto& conf) {
  return {.last_is_mask = conf.sequence_pool_conf().has_padding_index()};
}

const Registration<Layer> kEncoderLayers[] = {
    {{"kClassToken"}, {ClassToken}},
    {{"kSegmentEmbedding"}, {.build = SegmentEmbedding, .traits = SegmentTraits}},
    {{"kSequencePool"}, {.build = SequencePool, .traits = PoolTraits}},
};

}  // namespace
}  // namespace lionet
