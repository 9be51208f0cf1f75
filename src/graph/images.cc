// The functions of lionet/value.h on images that have no op of their own.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "graph/graph.h"
#include "graph/resample.h"

namespace lionet {
namespace {

void RequireImage(Value x, size_t axes) {
  if (axes >= 1 && axes <= 3 && x.shape().size() == axes + 2) return;
  throw BadInput("{} is not a batch of images with {} spatial axes", ToString(x.shape()),
                 std::clamp<size_t>(axes, 1, 3));
}

void RequireWindow(Value x, const Window& window) {
  const size_t axes = window.size.size();
  RequireImage(x, axes);
  const auto fits = [&](const Shape& sizes, int64_t least) {
    return sizes.size() == axes && std::ranges::min(sizes) >= least;
  };
  if (fits(window.size, 1) && fits(window.stride, 1) && fits(window.dilation, 1) &&
      fits(window.pad, 0) && fits(window.pad_end, 0)) {
    return;
  }
  throw BadInput("a window needs a positive kernel, stride and dilation, and no negative padding");
}

// From the window's first tap to its last.
int64_t Extent(const Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilation[axis] + 1;
}

}  // namespace

Value ConvolveTransposed(Value x, Value filters, std::optional<Value> bias, const Window& window,
                         const Shape& output_padding, int64_t groups) {
  RequireWindow(x, window);
  const size_t axes = window.size.size();
  const Shape extra = output_padding.empty() ? Shape(axes) : output_padding;
  const auto below = [](int64_t padding, int64_t stride) {
    return padding >= 0 && padding < stride;
  };
  if (!std::ranges::equal(extra, window.stride, below)) {
    throw BadInput("the output padding {} must be below the stride {} on each axis",
                   ToString(extra), ToString(window.stride));
  }
  Shape shape = x.shape();
  for (size_t axis = 0; axis < axes; ++axis) {
    shape[axis + 1] = (shape[axis + 1] - 1) * window.stride[axis] + Extent(window, axis) +
                      extra[axis] - window.pad[axis] - window.pad_end[axis];
    if (shape[axis + 1] < 1) {
      throw BadInput("the padding {} leaves nothing of a transposed convolution's output",
                     ToString(window.pad));
    }
  }
  shape.back() = filters.size(-1) * groups;
  const Value y = x.graph().AddOp(op::ConvGradInput{{window, groups}, shape}, {x, filters})[0];
  return bias ? y + Reshape(*bias, {shape.back()}) : y;
}

Value PoolRoundingUp(Value x, const Window& window, PoolMode mode) {
  RequireWindow(x, window);
  Window longer = window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const int64_t end = window.pad[axis] + x.shape()[axis + 1];
    const int64_t room = end + window.pad_end[axis] - Extent(window, axis);
    if (room <= -window.stride[axis]) continue;
    const int64_t last = RoundUp(std::max<int64_t>(room, 0), window.stride[axis]);
    if (last < end) longer.pad_end[axis] += last - room;
  }
  Value y = Pool(x, longer, mode);
  if (mode != PoolMode::kAverageWithPadding) return y;
  // The last window of an axis was divided by its taps in the overhang too.
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const int64_t overhang =
        CeilDiv(longer.pad_end[axis] - window.pad_end[axis], window.dilation[axis]);
    if (overhang == 0) continue;
    Shape shape(y.rank(), 1);
    shape[axis + 1] = y.shape()[axis + 1];
    std::vector<float> factors(shape[axis + 1], 1);
    factors.back() =
        static_cast<float>(window.size[axis]) / static_cast<float>(window.size[axis] - overhang);
    y = y * Constant(x.graph(), shape, std::move(factors));
  }
  return y;
}

Value GlobalPool(Value x, PoolMode mode) {
  RequireImage(x, std::max(x.rank() - 2, 0));
  const Value cells = Reshape(x, {x.size(0), -1, x.size(-1)});
  const int64_t count = cells.size(1);
  Shape shape(x.rank(), 1);
  shape.front() = x.size(0);
  shape.back() = x.size(-1);
  if (mode == PoolMode::kMax || mode == PoolMode::kMaxAllTies) {
    return Reshape(Pool(cells, {{count}, {1}, {0}, {0}, {1}}, mode), shape);
  }
  return Reshape(Sum(cells, 1) / static_cast<float>(count), shape);
}

// Every mode is separable, so it goes axis by axis.
Value Resize(Value x, const Shape& sizes, ResizeMode mode) {
  RequireImage(x, sizes.size());
  for (size_t axis = sizes.size(); axis > 0; --axis) {
    Shape shape = x.shape();
    const int64_t count = std::exchange(shape[axis], sizes[axis - 1]);
    if (count == shape[axis]) continue;
    const int64_t outer = ElementCount({shape.begin(), shape.begin() + static_cast<int>(axis)});
    x = Reshape(ResizeMiddleAxis(Reshape(x, {outer, count, -1}), shape[axis], mode), shape);
  }
  return x;
}

}  // namespace lionet
