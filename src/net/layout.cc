#include "net/layout.h"

#include <numeric>

#include "base/fail.h"

namespace lionet {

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

Tensor Flatten(const Tensor& x) {
  const Tensor ordered = ChannelsFirst(x);
  return ordered.With(Reshape(ordered.value, {ordered.value.size(0), -1}));
}

}  // namespace lionet
