// ONNX's Resize. Every mode is separable, so each axis is a product with a banded matrix.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "graph/resample.h"
#include "job/excerpt.h"
#include "net/onnx/call.h"

namespace lionet::onnx {
namespace {

constexpr double kLongestAxis = 1 << 20;

struct Scaling {
  int axis = 0;
  double from = 0;
  double to = 0;
  double scale = 1;  // As it was given, so `to` may have been rounded.
  double start = 0;  // Of the region of interest, as fractions.
  double end = 1;
};

std::vector<Scaling> ScalingsOf(const Call& c) {
  const Array& x = c[0];
  const size_t scales = c.context.opset < 11 ? 1 : 2;
  const bool by_size = c.Has(3);
  const Numbers given = NumbersOf(c[by_size ? 3 : scales]);
  const Numbers region = scales == 2 && c.Has(1) ? NumbersOf(c[1]) : Numbers();
  const Axes axes =
      c.Find("axes") != nullptr ? CheckedAxes(c.Ints("axes"), x.rank()) : AxesFrom(0, x.rank());
  std::vector<Scaling> all;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto from = static_cast<double>(x.size(axes[i]));
    // ONNX Runtime multiplies in float32, which keeps 10 * 0.7 from falling just short of 7.
    const double to = by_size ? given.at(i) : std::floor(static_cast<float>(from * given.at(i)));
    all.push_back({axes[i], from, to, by_size ? to / from : given[i]});
    if (c.Text("coordinate_transformation_mode", "") != "tf_crop_and_resize") continue;
    all.back().start = region.at(i);
    all.back().end = region.at(i + axes.size());
  }
  const std::string policy = c.Text("keep_aspect_ratio_policy", "stretch");
  if (by_size && policy != "stretch" && !all.empty()) {
    const auto [least, most] = std::ranges::minmax(all, {}, &Scaling::scale);
    for (Scaling& each : all) {
      each.scale = policy == "not_larger" ? least.scale : most.scale;
      each.to = std::round(each.from * each.scale);
    }
  }
  for (const Scaling& each : all) {
    if (each.to >= 1 && each.to <= kLongestAxis && each.from <= kLongestAxis) continue;
    throw BadInput("it cannot resize an axis of {} to {}", each.from, each.to);
  }
  return all;
}

// Where output i lies among the inputs.
double Position(const std::string& mode, const Scaling& s, double i) {
  const double centre = (i + 0.5) / s.scale - 0.5;
  if (mode == "half_pixel") return centre;
  if (mode == "pytorch_half_pixel") return s.to > 1 ? centre : 0;
  if (mode == "half_pixel_symmetric") return centre + (s.from - s.to / s.scale) / 2;
  if (mode == "tf_half_pixel_for_nn") return centre + 0.5;
  // PyTorch rounds the ratio to a float, which decides some positions that are whole numbers.
  if (mode == "asymmetric") return static_cast<float>(i) * static_cast<float>(1 / s.scale);
  const double steps = s.from * s.scale - 1;
  if (mode == "align_corners") return s.to > 1 ? i * (s.from - 1) / steps : 0;
  if (mode == "tf_crop_and_resize") {
    return (s.start + (s.end - s.start) * (s.to > 1 ? i / steps : 0.5)) * (s.from - 1);
  }
  throw BadInput("it has no coordinate_transformation_mode '{}'", Excerpt(mode));
}

double Nearest(const std::string& mode, double position) {
  if (mode == "floor") return std::floor(position);
  if (mode == "ceil") return std::ceil(position);
  return mode == "round_prefer_ceil" ? std::floor(position + 0.5) : std::ceil(position - 0.5);
}

// Keys' cubic, at a distance d.
double Cubic(double a, double d) {
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

ResampleRow RowAt(const Call& c, const Scaling& s, double position) {
  const std::string mode = c.Text("mode", "nearest");
  const auto inside = [&](double j) {
    return static_cast<int64_t>(std::clamp(j, 0.0, s.from - 1));
  };
  if (mode == "nearest") {
    const char* usual = c.context.opset < 11 ? "floor" : "round_prefer_floor";
    return {{inside(Nearest(c.Text("nearest_mode", usual), position)), 1.0F}};
  }
  if (mode != "linear" && mode != "cubic") throw BadInput("it has no mode '{}'", Excerpt(mode));
  // An antialiasing filter is as wide as an output.
  const double width = c.Flag("antialias") ? std::max(1 / s.scale, 1.0) : 1;
  const double reach = width * (mode == "cubic" ? 2 : 1);
  ResampleRow row;
  double total = 0;
  for (auto j = static_cast<int64_t>(std::ceil(position - reach));
       static_cast<double>(j) <= position + reach; ++j) {
    const auto place = static_cast<double>(j);
    const double d = std::abs(place - position) / width;
    const double weight = mode == "cubic" ? Cubic(c.Float("cubic_coeff_a", -0.75), d) : 1 - d;
    if (weight == 0 || (c.Flag("exclude_outside") && inside(place) != j)) continue;
    row[inside(place)] += static_cast<float>(weight);
    total += weight;
  }
  for (auto& entry : row) entry.second /= static_cast<float>(total);
  return row;
}

Array ResizeOp(const Call& c) {
  const std::string mode =
      c.Text("coordinate_transformation_mode", c.context.opset < 11 ? "asymmetric" : "half_pixel");
  const std::vector<Scaling> scalings = ScalingsOf(c);
  Array y = c[0];
  Array outside = 0;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot parse the views of libstdc++ 12.
  for (auto s = scalings.rbegin(); s != scalings.rend(); ++s) {
    if (s->scale == 1 && s->start == 0 && s->end == 1) continue;
    const auto size = static_cast<int64_t>(s->to);
    std::vector<ResampleRow> rows;
    Numbers beyond;
    for (int64_t i = 0; i < size; ++i) {
      const double position = Position(mode, *s, static_cast<double>(i));
      const bool lies_inside = position >= 0 && position <= s->from - 1;
      beyond.push_back(mode == "tf_crop_and_resize" && !lies_inside ? 1 : 0);
      rows.push_back(beyond.back() == 0 ? RowAt(c, *s, position) : ResampleRow());
    }
    outside = Max(outside, {Type::kBool, WithSize(Shape(y.rank(), 1), s->axis, size), beyond});
    y = y.Repeats(s->axis)
            ? Broadcast(Compact(y), WithSize(y.shape(), s->axis, size))
            : Along(c.context.graph, {y}, s->axis, Place::kAnywhere,
                    [&](const Values& x) { return Values{Resample(rows, x[0])}; })[0];
  }
  return Select(outside, c.Float("extrapolation_value", 0), y);
}

const Registration<Rule> kResizeOp({"Resize", "Upsample"}, {ResizeOp, "-ccc"});

}  // namespace
}  // namespace lionet::onnx
