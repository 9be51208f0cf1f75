// ONNX's sampling of images at computed places, as in a spatial transformer or a deformable
// attention. A grid's last axis has a place's coordinates, from the innermost axis out, each from
// -1 to 1.
#include "base/fail.h"
#include "job/excerpt.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

// One of the pixels that each output reads.
struct Tap {
  Array place;
  Array weight;
};

// Where the padding takes a position from. Zeros are a matter of the weights.
Array Padded(const Call& c, const Array& position, double last) {
  const std::string padding = c.Text("padding_mode", "zeros");
  if (padding == "zeros") return position;
  if (padding == "border" || last == 0) return Clip(position, 0, last);
  if (padding != "reflection") throw BadInput("it has no padding_mode '{}'", Excerpt(padding));
  const double margin = c.Flag("align_corners") ? 0 : 0.5;
  const double span = last + 2 * margin;
  return Clip(span - margin - Abs(Wrapped(position + margin, 2 * span) - span), 0, last);
}

// Along one axis of `size` pixels.
std::vector<Tap> TapsAlong(const Call& c, const Array& coordinate, double size) {
  const std::string mode = c.Text("mode", "linear");
  const double last = size - 1;
  const Array position = (coordinate * (c.Flag("align_corners") ? last : size) + last) / 2;
  std::vector<Tap> taps;
  if (mode == "nearest") {
    taps = {{Round(Padded(c, position, last)), 1}};
  } else if (mode.ends_with("linear")) {
    const Array at = Padded(c, position, last);
    const Array low = Floor(at);
    taps = {{low, 1 - (at - low)}, {low + 1, at - low}};
  } else if (mode.ends_with("cubic")) {
    const Array low = Floor(position);
    for (const int step : {-1, 0, 1, 2}) {
      // Keys' cubic with a = -0.75, at the distance d.
      const Array d = step > 0 ? step - (position - low) : position - low - step;
      taps.push_back({Padded(c, low + step, last), step == 0 || step == 1
                                                       ? (1.25 * d - 2.25) * d * d + 1
                                                       : -0.75 * (((d - 5) * d + 8) * d - 4)});
    }
  } else {
    throw BadInput("it has no mode '{}'", Excerpt(mode));
  }
  for (Tap& tap : taps) {
    const Array inside = Clip(StopGradient(tap.place), 0, last);
    tap = {inside, Select(Equal(inside, tap.place), tap.weight, 0)};
  }
  return taps;
}

// x [N, C, S...], grid [N, O..., axes] -> [N, C, O...].
Array GridSample(const Call& c) {
  const Array& x = c[0];
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > 3 || c[1].rank() != x.rank() || c[1].size(-1) != axes) {
    throw BadInput("the grid {} does not fit {}", ToString(c[1].shape()), ToString(x.shape()));
  }
  const Arrays coordinates = Split(Reshape(c[1], {x.size(0), 1, -1, axes}), 3, Shape(axes, 1));
  std::vector<Tap> taps = {{0, 1}};
  for (int axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(x.size(axis + 2));
    const Array coordinate = Reshape(coordinates[axes - 1 - axis], {x.size(0), 1, -1});
    std::vector<Tap> more;
    for (const Tap& inner : TapsAlong(c, coordinate, size)) {
      for (const Tap& outer : taps) {
        more.push_back({outer.place * size + inner.place, outer.weight * inner.weight});
      }
    }
    taps = std::move(more);
  }
  const Array pixels = Reshape(x, {x.size(0), x.size(1), -1});
  Array y = 0;
  for (const Tap& tap : taps) {
    const Array places = Broadcast(tap.place, WithSize(tap.place.shape(), 1, x.size(1)));
    y = y + TakeAlong(pixels, 2, places) * tap.weight;
  }
  const Shape grid = c[1].shape();
  Shape shape(grid.begin(), grid.end() - 1);
  shape.insert(shape.begin() + 1, x.size(1));
  return Reshape(y, shape);
}

// matrices [N, axes, axes + 1], and the images' shape [N, C, S...] -> grid [N, S..., axes].
Array AffineGrid(const Call& c) {
  Shape shape = IntegersOf(c[1]);
  const int axes = static_cast<int>(shape.size()) - 2;
  if (axes < 2 || axes > 3) throw BadInput("it needs images of 2 or 3 spatial axes");
  Shape column(shape.begin() + 2, shape.end());
  column.push_back(1);
  Arrays places;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(column[axis]);
    const double span = c.Flag("align_corners") && size > 1 ? size - 1 : size;
    const Array steps = Cast(Iota(column[axis], axes - axis), Type::kFloat);
    places.push_back(Broadcast((2 * steps - (size - 1)) / span, column));
  }
  places.push_back(Broadcast(Cast(1, Type::kFloat), column));
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  const Array rows = Reshape(Concat(places, axes), {-1, axes + 1});
  return Reshape(MatMul(c.context.graph, rows, MoveAxis(c[0], -1, -2), {}, /*exact=*/true), shape);
}

const Registration<Rule> kGridOps[] = {
    {{"AffineGrid"}, {AffineGrid, "-c"}},
    {{"GridSample"}, {GridSample}},
};

}  // namespace
}  // namespace lionet::onnx
