#include "net/layout.h"

#include <numeric>

#include "base/fail.h"
#include "base/text.h"

namespace lionet {
namespace {

void RefuseSequence(const Tensor& x) {
  if (!x.is_sequence) return;
  throw BadInput(
      "it needs images, but its source gives a sequence; put a kTranspose or kReshape between "
      "them");
}

}  // namespace

std::vector<int> ChannelsLastOrder(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin() + 1, order.end(), 2);
  order.back() = 1;
  return order;
}

std::vector<int> ChannelsFirstOrder(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin() + 1, order.end(), 0);
  order[1] = rank - 1;
  return order;
}

Shape JobShape(const Tensor& x) {
  if (!x.channels_last) return x.value.shape();
  Shape shape;
  for (const int axis : ChannelsFirstOrder(x.value.rank())) shape.push_back(x.value.size(axis));
  return shape;
}

Tensor ChannelsFirst(const Tensor& x) {
  if (!x.channels_last) return x;
  Tensor result = x.With(Transpose(x.value, ChannelsFirstOrder(x.value.rank())));
  result.channels_last = false;
  return result;
}

Tensor AsImage(const Tensor& x) {
  if (x.channels_last) return x;
  RefuseSequence(x);
  Shape shape = x.value.shape();
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4) {
    throw BadInput(
        "it needs images, but its source gives samples of shape {}; an image has three sizes "
        "(channels, height, width), or two for one channel",
        ToString({shape.begin() + 1, shape.end()}));
  }
  Tensor result = x.With(Transpose(Reshape(x.value, shape), ChannelsLastOrder(4)));
  result.channels_last = true;
  return result;
}

Tensor AsImage(const Tensor& x, int spatial_axes) {
  RefuseSequence(x);
  const int rank = spatial_axes + 2;
  if (spatial_axes == 2 && !x.channels_last) return AsImage(x);
  if (x.value.rank() != rank) {
    throw BadInput(
        "it needs samples of channels and {}, but its source gives the shape {}; check its "
        "`dimensions`, and those of the convolutions, poolings and batch norms before it",
        Counted(spatial_axes, "more size"), SampleShape(x));
  }
  return x.channels_last ? x : Tensor{Transpose(x.value, ChannelsLastOrder(rank)), true};
}

int SampleAxis(int axis, int rank, const char* field) {
  if (axis == 0 || axis >= rank || axis <= -rank) {
    throw BadInput("`{}: {}` must be from 1 to {}, or count back from -1; axis 0 is the batch",
                   field, axis, rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

Tensor AlongAxis(const Tensor& x, int axis, const std::function<Value(Value)>& apply) {
  if (axis == 1 && x.channels_last) return x.With(apply(x.value));
  std::vector<int> swap(x.value.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  const Tensor ordered = ChannelsFirst(x);
  return ordered.With(Transpose(apply(Transpose(ordered.value, swap)), swap));
}

Value Count(Graph& graph, const Shape& shape) {
  constexpr int64_t kExactAsFloats = 1 << 24;
  const int64_t count = ElementCount(shape);
  if (count > kExactAsFloats) {
    throw BadInput("an axis of {} entries is past its limit of {}", count, kExactAsFloats);
  }
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  return Constant(graph, shape, std::move(numbers));
}

Value GatherEachOwn(Value x, int axis, Value indices) {
  constexpr int64_t kExactAsFloats = 1 << 24;
  const int64_t samples = x.size(0);
  if (samples * x.size(axis) > kExactAsFloats) {
    throw BadInput("the batch has more entries along axis {} than the limit of {}", axis,
                   kExactAsFloats);
  }
  const auto size = static_cast<float>(x.size(axis));
  std::vector<int> swap(x.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[1], swap[axis]);
  const Value front = Transpose(x, swap);
  const Value rows = Select(Greater(indices, -1) * Greater(size, indices),
                            indices + Count(x.graph(), {samples, 1}) * size, -1);
  Shape shape = front.shape();
  shape[1] = indices.size(1);
  return Transpose(Reshape(Gather(Reshape(front, {samples * x.size(axis), -1}), rows), shape),
                   swap);
}

std::string SampleShape(const Tensor& x) {
  const Shape shape = JobShape(x);
  return shape.size() == 1 ? "1" : ToString({shape.begin() + 1, shape.end()});
}

Tensor Flatten(const Tensor& x) { return {Reshape(ChannelsFirst(x).value, {x.value.size(0), -1})}; }

Value Rows(const Tensor& x) {
  return x.is_sequence ? Reshape(x.value, {x.value.size(0) * x.value.size(1), -1})
                       : Flatten(x).value;
}

}  // namespace lionet
