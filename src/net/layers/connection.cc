// The layers that only route values. An axis is the job's: 0 the batch, then C, H, W.
//   kSlice    cuts its source into `num_slices` equal parts along `slice_dim`, one a consumer
//   kConcate  joins its sources, in order, along `concate_dim`
//   kSplit    the identity, as any layer may have several consumers
#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

// The tensor with its time steps and rows as two axes.
Value ByStep(const LayerContext& layer, const Tensor& x) {
  Shape shape = x.value.shape();
  shape[0] /= layer.steps();
  shape.insert(shape.begin(), layer.steps());
  return Reshape(x.value, shape);
}

Value StepsAsRows(Value by_step) {
  Shape shape(by_step.shape().begin() + 1, by_step.shape().end());
  shape[0] = -1;
  return Reshape(by_step, shape);
}

// Which axis of ByStep(x) is the job's `dim`, the value of `field`.
int AxisOf(const LayerContext& layer, const Tensor& x, int dim, const char* field) {
  if (dim >= x.value.rank()) {
    throw BadInput("`{}: {}` is past the last axis of its source, which is {}", field, dim,
                   x.value.rank() - 1);
  }
  if (dim == 0 && layer.rows() != layer.batch()) {
    throw BadInput(
        "`{}: 0` is the batch axis, which needs the whole batch in one micro-batch; use one worker "
        "and `batch_shards: 1`, or `{}: 1` for the features",
        field, field);
  }
  if (dim == 0 || !x.channels_last) return dim + 1;
  return dim == 1 ? x.value.rank() : dim;
}

Tensor SliceForConsumers(LayerContext& layer) {
  const SliceProto& conf = layer.conf().slice_conf();
  const Tensor x = layer.Source(0);
  const Value whole = ByStep(layer, x);
  const int axis = AxisOf(layer, x, conf.slice_dim(), "slice_dim");
  if (whole.size(axis) % conf.num_slices() != 0) {
    throw BadInput("`num_slices: {}` must divide the {} entries of axis {}", conf.num_slices(),
                   whole.size(axis), conf.slice_dim());
  }
  std::vector<Tensor> parts;
  for (const Value& part : Split(whole, axis, conf.num_slices())) {
    parts.push_back(x.With(StepsAsRows(part)));
  }
  layer.HandOut(parts);
  return parts[0];
}

Tensor Concatenate(LayerContext& layer) {
  const ConcateProto& conf = layer.conf().concate_conf();
  if (conf.has_num_concates() && conf.num_concates() != layer.source_count()) {
    throw BadInput("`num_concates` is {}, but it has {}", conf.num_concates(),
                   Counted(layer.source_count(), "source"));
  }
  std::vector<Tensor> sources = {layer.Source(0)};
  for (int i = 1; i < layer.source_count(); ++i) sources.push_back(layer.Source(i));
  if (!std::ranges::all_of(sources, &Tensor::channels_last)) {
    for (Tensor& source : sources) source = ChannelsFirst(source);
  }
  const int dim = conf.concate_dim();
  const int axis = AxisOf(layer, sources[0], dim, "concate_dim");
  const Shape first = ByStep(layer, ChannelsFirst(sources[0])).shape();
  Values parts;
  for (const Tensor& source : sources) {
    const Shape shape = ByStep(layer, ChannelsFirst(source)).shape();
    Shape fitting = first;
    if (shape.size() == first.size()) fitting[dim + 1] = shape[dim + 1];
    if (shape != fitting) {
      throw BadInput("its sources are {} and {}, but may differ only along `concate_dim: {}`{}",
                     ToString({first.begin() + 1, first.end()}),
                     ToString({shape.begin() + 1, shape.end()}), dim,
                     dim == 0 ? ", the batch; `concate_dim: 1` joins features or channels" : "");
    }
    parts.push_back(ByStep(layer, source));
  }
  return sources[0].With(StepsAsRows(Concat(parts, axis)));
}

Tensor Identity(LayerContext& layer) { return layer.SourceShare(0); }

LayerTraits SliceTraits(const LayerProto& conf) {
  const SliceProto& slice = conf.slice_conf();
  return {.flow = Flow::kCuts, .axis = slice.slice_dim(), .parts = slice.num_slices()};
}

LayerTraits ConcateTraits(const LayerProto& conf) {
  return {.flow = Flow::kJoins, .axis = conf.concate_conf().concate_dim()};
}

const Registration<Layer> kConnectionLayers[] = {
    {{"kSlice"}, {.build = SliceForConsumers, .traits = SliceTraits}},
    {{"kConcate"}, {.build = Concatenate, .traits = ConcateTraits}},
    {{"kSplit"},
     {.build = Identity, .split = Layer::kByFeature, .traits = Always({.flow = Flow::kCopies})}},
};

}  // namespace
}  // namespace lionet
