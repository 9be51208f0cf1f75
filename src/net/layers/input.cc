// kInput  Records [N, shape...] from any reader, with y = (x - mean) / std. A file wins over a
//         number. Each channel's own mean and deviation, if any, then apply to the result.
//         Under `padding_index` they are sequences of ids [N, length], and stay as they are.
//         A table's column of many categories is one value of a record, its category's place, which
//         becomes that row of a parameter [categories + 1, embedding_dim]. It starts near zero, so
//         a category that training never saw adds next to nothing.
// kText   Windows of a text, as sequences of ids [N, length], where each token's label is the next.
//         Without `has_label` they are plain records, for layers under `unroll_len` to read.
#include "base/fail.h"
#include "base/text.h"
#include "job/columns.h"
#include "job/limits.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

// For a deviation of 0.02. From zeros alone, a ReLU would pass no gradient.
constexpr int64_t kEmbeddingFanIn = 2500;

// [C, 1...], which broadcasts over a record. An image without a channel axis has one channel.
Value ByChannel(LayerContext& layer, const Shape& shape,
                const google::protobuf::RepeatedField<float>& numbers, const char* field) {
  Shape sizes(shape.size(), 1);
  if (shape.size() != 2 || numbers.size() != 1) sizes[0] = shape[0];
  if (numbers.size() != sizes[0]) {
    throw BadInput("`{}` has {}, but its shape {} has {}", field, Counted(numbers.size(), "number"),
                   ToString(shape), Counted(sizes[0], "channel"));
  }
  return Constant(layer.graph(), sizes, {numbers.begin(), numbers.end()});
}

// Both are [N, values] or, of a series, [N, values, window]. Places are taken from `records`, which
// are not scaled.
Value Embedded(LayerContext& layer, Value records, Value scaled) {
  std::vector<Value> parts;
  int64_t first = 0;  // Of the values that stay as they are.
  int64_t next = 0;
  for (const ColumnFactsProto& column : layer.conf().store_conf().facts().feature()) {
    if (!IsEmbedded(column)) {
      next += ValueCount(column);
      continue;
    }
    if (next > first) parts.push_back(Slice(scaled, 1, first, next - first));
    const Value table =
        layer.Parameter({.role = column.embedding_name(),
                         .shape = {column.category_size() + 1, column.embedding_dim()},
                         .fan_in = kEmbeddingFanIn,
                         .is_named = true});
    const Value places = Cast(Slice(records, 1, next, 1), DType::kInt32);
    Value rows = Gather(table, Reshape(places, {-1}));
    if (records.rank() == 3) {
      rows = Transpose(Reshape(rows, {records.size(0), records.size(2), -1}), {0, 2, 1});
    }
    parts.push_back(rows);
    first = ++next;
  }
  if (parts.empty()) return scaled;
  if (next > first) parts.push_back(Slice(scaled, 1, first, next - first));
  return Concat(parts, 1);
}

Tensor Input(LayerContext& layer) {
  const StoreProto& conf = layer.conf().store_conf();
  Shape shape(conf.shape().begin(), conf.shape().end());
  if (shape.empty()) {
    throw BadInput("it needs store_conf {{ shape: ... }}, or a `path` to data that tells it");
  }
  const Value records = layer.Records(shape);
  Value x = records;
  if (conf.has_padding_index()) {
    if (shape.size() != 1) throw BadInput("under `padding_index`, its `shape` is one length");
    return {.value = x, .is_sequence = true};
  }
  if (conf.has_mean_file()) {
    x = x - layer.RecordStatistic("mean_file", shape);
  } else if (conf.has_mean_value()) {
    x = x - conf.mean_value();
  }
  if (conf.has_std_file()) {
    x = x / layer.RecordStatistic("std_file", shape);
  } else if (conf.has_std_value()) {
    x = x / conf.std_value();
  }
  if (conf.grey_as_rgb()) {
    if (shape.size() == 2) shape.insert(shape.begin(), 1);
    if (shape.size() != 3 || shape[0] != 1) {
      throw BadInput("`grey_as_rgb` is for images of one channel, and not {}", ToString(shape));
    }
    shape[0] = 3;
    x = Broadcast(Reshape(x, {-1, 1, shape[1], shape[2]}), {x.size(0), 3, shape[1], shape[2]});
  }
  if (conf.channel_mean_size() > 0)
    x = x - ByChannel(layer, shape, conf.channel_mean(), "channel_mean");
  if (conf.channel_std_size() > 0)
    x = x / ByChannel(layer, shape, conf.channel_std(), "channel_std");
  return {Embedded(layer, records, x)};
}

Tensor Text(LayerContext& layer) {
  const StoreProto& conf = layer.conf().store_conf();
  if (conf.shape_size() != 1 || conf.shape(0) > kMaxTimeSteps + (conf.has_label() ? 0 : 1)) {
    throw BadInput("it needs one `shape` in its `store_conf`: the tokens of a window, up to {}",
                   kMaxTimeSteps);
  }
  return {.value = layer.Records({conf.shape(0)}), .is_sequence = conf.has_label()};
}

const Registration<Layer> kInputLayers[] = {
    {{"kInput"},
     {.build = Input,
      .traits = Always({.role = Role::kInput, .required = "store_conf.batchsize"})}},
    {{"kText"},
     {.build = Text,
      .traits = Always({.role = Role::kTextInput, .required = "store_conf.batchsize"})}},
};

}  // namespace
}  // namespace lionet
