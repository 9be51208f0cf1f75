// The Attention of lionet/value.h, which looks past the copies that made q, k and v.
#include "graph/attention.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "graph/graph.h"

namespace lionet {
namespace {

// If q, k and v are, in this order, all the slices of one tensor along its heads, leaves only that.
void Pack(std::vector<Value>& tensors, op::Attention& attention) {
  if (attention.packed_key_heads > 0) return;
  Graph& graph = tensors[0].graph();
  std::optional<Value> whole;
  int64_t end = 0;
  for (const Value part : tensors) {
    const Node* maker = OwnMaker(part);
    const auto* slice = maker != nullptr ? maker->AsOp<op::Slice>() : nullptr;
    if (slice == nullptr || slice->start != end) return;
    const Value source(graph, maker->inputs[0]);
    // Each Slice may read a view of its own.
    if (whole && (Unviewed(source).id() != Unviewed(*whole).id() || source.type() != whole->type()))
      return;
    if (source.size(0) != part.size(0) * part.size(1)) return;
    whole = source;
    end += slice->size;
  }
  if (end != whole->size(1)) return;
  attention.packed_key_heads = tensors[1].size(2);
  tensors = {Reshape(*whole, {tensors[0].size(0), tensors[0].size(1), -1, tensors[0].size(3)})};
}

// Takes the tensors as time-major, if that is how they all lie.
void Unswap(std::vector<Value>& tensors, op::Attention& attention) {
  std::vector<Value> swapped;
  for (const Value tensor : tensors) {
    if (const std::optional<Value> source = SwappedForFree(tensor)) swapped.push_back(*source);
  }
  attention.time_major = swapped.size() == tensors.size();
  if (attention.time_major) tensors = swapped;
}

}  // namespace

AttentionLayout::AttentionLayout(const Op& op, const std::vector<TensorType>& inputs)
    : settings(*AttentionOf(op)) {
  const int first = std::holds_alternative<op::Attention>(op) ? 0 : 3;
  const bool by_time = settings.time_major;
  sequences = inputs[first].shape[by_time ? 1 : 0];
  depth = inputs[first].shape[3];
  const auto dense = [&](int input, int gradient, int64_t steps, int64_t heads) {
    const int64_t row = heads * depth;
    return Part{.input = input,
                .gradient = gradient,
                .heads = heads,
                .steps = steps,
                .sequence_stride = by_time ? row : steps * row,
                .step_stride = by_time ? sequences * row : row,
                .head_stride = depth};
  };
  const auto whole = [&](int index) {
    const Shape& shape = inputs[first + index].shape;
    return dense(first + index, index, shape[by_time ? 0 : 1], shape[2]);
  };
  q = k = v = whole(0);
  if (settings.packed_key_heads > 0) {
    k.heads = v.heads = settings.packed_key_heads;
    q.heads -= 2 * k.heads;
    k.start = q.heads * depth;
    v.start = k.start + k.heads * depth;
  } else {
    k = whole(1);
    v = whole(2);
  }
  y = dense(1, 0, q.steps, q.heads);
  input_count = v.input + 1;
  if (settings.has_lengths) lengths = input_count++;
  if (settings.has_segments) segments = input_count++;
  if (settings.has_offset) offset = input_count++;
  if (settings.has_mask) mask = input_count++;
  if (settings.dropout > 0) counter = input_count++;
}

Value Rotate(Value x, Value cosines, Value sines) {
  return x.graph().AddOp(op::Rotate{}, {x, StopGradient(cosines), StopGradient(sines)})[0];
}

Value Attention(Value q, Value k, Value v, const AttentionOptions& options) {
  std::vector<Value> inputs = {q, k, v};
  // The shape rule names any misfit in the tensors as they were given.
  OutputTypes(op::Attention{}, {q.type(), k.type(), v.type()});
  op::Attention attention{
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(q.size(3)))),
      .causal = options.causal,
      .window = options.window < std::max(q.size(1), k.size(1)) ? options.window : 0,
      .has_lengths = options.lengths.has_value(),
      .has_segments = options.segments.has_value(),
      .has_offset = options.offset.has_value(),
      .has_mask = options.mask.has_value(),
      .dropout = options.dropout};
  // The tensor may have been sliced after it was transposed, or before.
  Pack(inputs, attention);
  Unswap(inputs, attention);
  Pack(inputs, attention);

  const auto add = [&](Value x) { inputs.push_back(Cast(x, DType::kInt32)); };
  if (options.lengths) add(Reshape(*options.lengths, {-1}));
  if (options.segments) add(*options.segments);
  if (options.offset) add(Reshape(*options.offset, {-1}));
  if (options.mask) add(1 - Equal(*options.mask, 0));
  if (options.dropout > 0) {
    if (!options.noise) throw BadInput("attention with dropout needs noise to draw from");
    attention.stream = options.noise->stream;
    add(options.noise->counter);
  }
  const Value y = q.graph().AddOp(attention, inputs)[0];
  return attention.time_major ? Transpose(y, {1, 0, 2, 3}) : y;
}

}  // namespace lionet
