// ONNX's convolutions and poolings. Their results lie channels-last.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

constexpr int64_t kMostTaps = 1024;

// [groups * N, S..., C].
Value Images(const Call& c, const Array& x) {
  const Array last = MoveAxis(x, 1, -1);
  return Dense(c.context.graph, last, WithSize(last.shape(), 0, -1));
}

Array FromImages(Value y, const Array& like) {
  return MoveAxis({like.type, WithSize(y.shape(), 0, like.size(0)), y, like.groups()}, -1, 1);
}

Value Filters(const Call& c) { return Weights(c.context.graph, MoveAxis(c[1], 1, -1)); }

int64_t Extent(const Window& window, size_t axis) {
  return (window.size[axis] - 1) * window.dilation[axis] + 1;
}

// An attribute with an entry for each of so many axes.
Shape Sizes(const Call& c, const char* name, size_t axes, int64_t otherwise, int64_t least) {
  constexpr int64_t kLongest = 1 << 20;
  const Shape sizes = c.Ints(name, Shape(axes, otherwise));
  const auto fits = [&](int64_t size) { return size >= least && size <= kLongest; };
  if (sizes.size() == axes && std::ranges::all_of(sizes, fits)) return sizes;
  throw BadInput("its '{}' must be {} numbers from {} to {}", name, axes, least, kLongest);
}

// The odd one goes to the end under SAME_UPPER, and else to the start.
void SharePadding(const Call& c, int64_t total, size_t axis, Window& window) {
  const int64_t half = total >> 1;
  window.pad[axis] = c.Text("auto_pad", "") == "SAME_UPPER" ? half : total - half;
  window.pad_end[axis] = total - window.pad[axis];
}

bool KeepsSize(const Call& c) { return c.Text("auto_pad", "").starts_with("SAME"); }

// All but its size.
Window WindowAround(const Call& c, size_t axes) {
  const Shape pads = Sizes(c, "pads", 2 * axes, 0, 0);
  return {{},
          Sizes(c, "strides", axes, 1, 1),
          {pads.begin(), pads.begin() + axes},
          {pads.begin() + axes, pads.end()},
          Sizes(c, "dilations", axes, 1, 1)};
}

// With the padding that the node lists. A convolution's size is that of its filters.
Window GivenWindow(const Call& c) {
  if (c[0].rank() < 3 || c[0].rank() > 5) {
    throw BadInput("it needs 1 to 3 spatial axes, but its input is {}", ToString(c[0].shape()));
  }
  const size_t axes = c[0].rank() - 2;
  Window window = WindowAround(c, axes);
  if (c.inputs.size() == 1) window.size = Sizes(c, "kernel_shape", axes, 0, 1);
  while (window.size.size() < axes) window.size.push_back(c[1].size(std::ssize(window.size) + 2));
  return window;
}

Window WindowOf(const Call& c) {
  Window window = GivenWindow(c);
  for (size_t axis = 0; axis < window.size.size() && KeepsSize(c); ++axis) {
    const int64_t size = c[0].size(static_cast<int>(axis) + 2);
    const int64_t reach = RoundUp(size, window.stride[axis]) - window.stride[axis];
    SharePadding(c, std::max<int64_t>(reach + Extent(window, axis) - size, 0), axis, window);
  }
  return window;
}

Array Conv(const Call& c) {
  const Window window = WindowOf(c);
  const Value x = Images(c, c[0]);
  const Value filters = Filters(c);
  const bool is_biased = c.Has(2) && c[2].Single() != 0;  // An exporter may write zeros for none.
  const auto bias = is_biased ? std::optional(Weights(c.context.graph, c[2])) : std::nullopt;
  return FromImages(Convolve(x, filters, bias, window, c.Int("group", 1)), c[0]);
}

Array ConvTranspose(const Call& c) {
  Window window = GivenWindow(c);
  const size_t axes = window.size.size();
  Shape extra = Sizes(c, "output_padding", axes, 0, 0);
  const Shape wanted = c.Ints("output_shape");
  // What Lionet's op cannot add to the output, where the padding is negative, is added after it.
  Shape before(axes);
  Shape after(axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.stride[axis];
    const int64_t size = c[0].size(static_cast<int>(axis) + 2);
    if (KeepsSize(c) || !wanted.empty()) {
      const int64_t outputs =
          wanted.empty() ? size * stride : wanted.at(wanted.size() - axes + axis);
      SharePadding(c, (size - 1) * stride + Extent(window, axis) + extra[axis] - outputs, axis,
                   window);
      if (!KeepsSize(c) && window.pad[axis] + window.pad_end[axis] < 0) {
        window.pad_end[axis] += std::exchange(window.pad[axis], 0);
      }
    }
    const int64_t beyond = std::max<int64_t>(extra[axis] - window.pad_end[axis], 0);
    window.pad_end[axis] = std::max<int64_t>(window.pad_end[axis] - extra[axis], 0);
    extra[axis] = std::min(beyond, stride - 1);
    after[axis] = beyond - extra[axis];
    before[axis] = std::max<int64_t>(-window.pad[axis], 0);
    window.pad[axis] += before[axis];
  }
  const Value x = Images(c, c[0]);
  const int64_t groups = std::clamp<int64_t>(c.Int("group", 1), 0, kMostIndices);
  Array y =
      FromImages(ConvolveTransposed(x, Filters(c), std::nullopt, window, extra, groups), c[0]);
  for (size_t axis = 0; axis < axes; ++axis) {
    y = Pad(y, static_cast<int>(axis) + 2, before[axis], after[axis], 0);
  }
  return c.Has(2) ? y + ByChannel(c[2], y) : y;
}

// Blocks [N, C * K..., places] -> their sum where they overlap, [N, C, S...]. That is a transposed
// convolution whose filters each have one 1.
Array Col2Im(const Call& c) {
  const Shape image = IntegersOf(c[1]);
  const size_t axes = image.size();
  Window window = WindowAround(c, axes);
  window.size = IntegersOf(c[2]);
  if (axes < 1 || axes > 3 || window.size.size() != axes || Product(window.size) == 0 ||
      Product(window.size) > kMostTaps || Product(image) == 0) {
    throw BadInput("it needs 1 to 3 spatial axes, and blocks of 1 to {} pixels", kMostTaps);
  }
  Shape blocks = {c[0].size(0), c[0].size(1)};
  Shape filters = {c[0].size(1)};
  Shape extra;
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t room =
        image[axis] + window.pad[axis] + window.pad_end[axis] - Extent(window, axis);
    blocks.push_back(room / window.stride[axis] + 1);
    extra.push_back(room % window.stride[axis]);
    filters.push_back(window.size[axis]);
  }
  filters.push_back(1);
  const int64_t taps = Product(window.size);
  const int64_t channels = c[0].size(1) / taps;
  const Array ones = Broadcast(Equal(Iota(taps), Iota(taps, 1)), {channels, taps, taps});
  const Value x = Images(c, Reshape(c[0], blocks));
  return FromImages(ConvolveTransposed(x, Dense(c.context.graph, Reshape(ones, filters), filters),
                                       std::nullopt, window, extra, channels),
                    c[0]);
}

Array Pooled(const Call& c, PoolMode mode) {
  const Window window = WindowOf(c);
  const auto pool = c.Flag("ceil_mode") ? PoolRoundingUp : lionet::Pool;
  return FromImages(pool(Images(c, c[0]), window, mode), c[0]);
}

// Where in the flattened input each maximum of y lies. Each tap is compared in turn, the first
// last.
Array PlacesOfMaxima(const Call& c, const Array& y) {
  const Window window = WindowOf(c);
  if (Product(window.size) > kMostTaps) throw BadInput("it gives indices for at most 1024 taps");
  const Array x = StopGradient(c[0]);
  const Shape shape = x.shape();
  Array found = Cast(0, Type::kInt64);
  for (int64_t tap = Product(window.size) - 1; tap >= 0; --tap) {
    Array cell = x;
    Array place = 0;
    int64_t rest = tap;
    for (int axis = x.rank() - 1; axis >= 2; rest /= window.size[axis - 2], --axis) {
      const int64_t offset =
          rest % window.size[axis - 2] * window.dilation[axis - 2] - window.pad[axis - 2];
      const Array at = Iota(y.size(axis)) * static_cast<double>(window.stride[axis - 2]) +
                       static_cast<double>(offset);
      const Array inside = Clip(at, 0, static_cast<double>(shape[axis] - 1));
      const int64_t stride = c.Flag("storage_order")
                                 ? Product({shape.begin() + 2, shape.begin() + axis})
                                 : Product({shape.begin() + axis + 1, shape.end()});
      cell = Take(cell, axis, inside);
      place =
          place + Reshape(Select(Equal(at, inside), at * static_cast<double>(stride), -INFINITY),
                          WithSize(Shape(x.rank(), 1), axis, -1));
    }
    found = Select(Min(Equal(cell, StopGradient(y)), Greater(place, -1)), place, found);
  }
  if (x.elements() > kMostIndices) throw BadInput("its indices would be past 2^24");
  const Array planes =
      Iota(shape[0], x.rank() - 1) * static_cast<double>(shape[1]) + Iota(shape[1], x.rank() - 2);
  return found + planes * static_cast<double>(Product({shape.begin() + 2, shape.end()}));
}

Arrays MaxPool(const Call& c) {
  const Array y = Pooled(c, PoolMode::kMax);
  return c.Wants(1) ? Arrays{y, PlacesOfMaxima(c, y)} : Arrays{y};
}

Array AveragePool(const Call& c) {
  return Pooled(c,
                c.Flag("count_include_pad") ? PoolMode::kAverageWithPadding : PoolMode::kAverage);
}

const Registration<Rule> kImageOps[] = {
    {{"AveragePool"}, {AveragePool}}, {{"Col2Im"}, {Col2Im, "-cc"}},
    {{"Conv"}, {Conv, "-fw"}},        {{"ConvTranspose"}, {ConvTranspose, "-fw"}},
    {{"MaxPool"}, {MaxPool}},
};

}  // namespace
}  // namespace lionet::onnx
