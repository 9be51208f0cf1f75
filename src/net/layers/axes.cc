// The layers that rearrange each sample. An axis is the job's: 1 is a sample's first.
//   kReshape    the same elements, in the job's order, as `shape`
//   kTranspose  axis i of the output is axis `order`[i - 1] of the source
//   kStack      its sources, all of one shape, along a new axis
//   kGather     the entries of an axis at `index` or, with a second source [N, K], at each sample's
//               own K indices, where one outside the axis gives zeros; with neither, at time step t
//               entry t, without that axis
#include <algorithm>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Tensor ReshapeSamples(LayerContext& layer) {
  const auto& sizes = layer.conf().reshape_conf().shape();
  const Tensor x = ChannelsFirst(layer.Source(0));
  const int64_t elements = x.value.type().elements() / x.value.size(0);
  Shape shape(sizes.begin(), sizes.end());
  const auto open = std::ranges::count(shape, -1);
  if (open > 1) throw BadInput("only one size of its `shape` may be -1");
  Shape known = shape;
  std::erase(known, -1);
  if (open == 1 ? elements % ElementCount(known) != 0 : elements != ElementCount(known)) {
    throw BadInput("its source's samples of {} have {} values, which do not fill the `shape` {}",
                   SampleShape(x), elements, ToString(shape));
  }
  shape.insert(shape.begin(), x.value.size(0));
  return {Reshape(x.value, shape)};
}

Tensor TransposeSamples(LayerContext& layer) {
  const Tensor x = layer.Source(0);
  const int rank = x.value.rank();
  // Straight from the stored layout, so that an image's [H, W, C] costs nothing.
  std::vector<int> stored(rank);
  std::iota(stored.begin(), stored.end(), 0);
  if (x.channels_last) stored = ChannelsFirstOrder(rank);
  std::vector<int> order = {0};
  for (const int axis : layer.conf().transpose_conf().order()) {
    order.push_back(stored[SampleAxis(axis, rank, "order")]);
  }
  if (std::ssize(order) != rank || std::set(order.begin(), order.end()).size() != order.size()) {
    throw BadInput(
        "its `order` must list each of the axes 1 to {} of its source's samples, {}, once",
        rank - 1, SampleShape(x));
  }
  return {Transpose(x.value, order)};
}

Tensor StackSources(LayerContext& layer) {
  const Tensor first = ChannelsFirst(layer.Source(0));
  Values parts = {first.value};
  for (int i = 1; i < layer.source_count(); ++i) {
    const Tensor next = ChannelsFirst(layer.Source(i));
    if (next.value.shape() != first.value.shape()) {
      throw BadInput("its sources must have one shape, but have {} and {}", SampleShape(first),
                     SampleShape(next));
    }
    parts.push_back(next.value);
  }
  return {
      Stack(parts, SampleAxis(layer.conf().stack_conf().axis(), first.value.rank() + 1, "axis"))};
}

// x [N, ..., T, ...] -> [T * N, ...].
Value AxisAsSteps(LayerContext& layer, Value x, int axis) {
  if (layer.steps() == 1 || x.size(0) != layer.rows()) {
    throw BadInput(
        "it needs an `index`, a second source with them, or an `unroll_len` and a source without "
        "time steps");
  }
  if (x.size(axis) != layer.steps()) {
    throw BadInput("it has {} time steps, but axis {} of its source has {} entries", layer.steps(),
                   axis, x.size(axis));
  }
  std::vector<int> order = {axis, 0};
  Shape shape = {layer.steps() * layer.rows()};
  for (int other = 1; other < x.rank(); ++other) {
    if (other == axis) continue;
    order.push_back(other);
    shape.push_back(x.size(other));
  }
  if (shape.size() == 1) shape.push_back(1);
  return Reshape(Transpose(x, order), shape);
}

Tensor GatherEntries(LayerContext& layer) {
  const GatherProto& conf = layer.conf().gather_conf();
  const Value x = ChannelsFirst(layer.Source(0)).value;
  const int axis = SampleAxis(conf.axis(), x.rank(), "axis");
  if (conf.index().empty()) {
    if (layer.source_count() < 2) return {AxisAsSteps(layer, x, axis)};
    return {GatherEachOwn(x, axis, StopGradient(Flatten(layer.Source(1)).value))};
  }
  const auto [least, most] = std::ranges::minmax(conf.index());
  if (most >= x.size(axis)) {
    throw BadInput("`index: {}` is past the {} entries of axis {}", most, x.size(axis), axis);
  }
  const auto gap =
      std::ranges::adjacent_find(conf.index(), [](int a, int b) { return b != a + 1; });
  if (gap == conf.index().end()) return {Slice(x, axis, least, conf.index_size())};
  const std::vector<float> indices(conf.index().begin(), conf.index().end());
  return {Gather(x, Constant(layer.graph(), {conf.index_size()}, indices), axis)};
}

LayerTraits StackTraits(const LayerProto& conf) {
  return {.flow = Flow::kStacks, .axis = conf.stack_conf().axis()};
}

LayerTraits GatherTraits(const LayerProto& conf) {
  const auto& index = conf.gather_conf().index();
  return {.flow = Flow::kPicks,
          .axis = conf.gather_conf().axis(),
          .picked = {index.data(), static_cast<size_t>(index.size())}};
}

const Registration<Layer> kAxisLayers[] = {
    {{"kReshape"},
     {.build = ReshapeSamples,
      .traits = Always({.required = "reshape_conf.shape", .flow = Flow::kCopies})}},
    {{"kTranspose"},
     {.build = TransposeSamples,
      .traits = Always({.required = "transpose_conf.order", .flow = Flow::kReorders})}},
    {{"kStack"}, {.build = StackSources, .traits = StackTraits}},
    {{"kGather"}, {.build = GatherEntries, .traits = GatherTraits}},
};

}  // namespace
}  // namespace lionet
