#include "report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "report/numbers.h"

namespace lionet::report {
namespace {

// In the SVG's own units, which are about a pixel.
constexpr double kWidth = 360;
constexpr double kHeight = 230;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 36;
constexpr double kRight = kWidth - 16;
constexpr double kLetterWidth = 6.4;

// The difference of any two such numbers is finite.
bool IsDrawable(const Point& point) {
  return std::abs(point.x) < 1e300 && std::abs(point.y) < 1e300;
}

struct Extent {
  double low = INFINITY;
  double high = -INFINITY;

  void Include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

class Axis {
 public:
  struct Tick {
    double value;
    std::string label;
  };

  Axis(Extent extent, bool whole, bool may_be_log) {
    if (extent.low > extent.high) extent = {0, 1};
    is_log_ = may_be_log && extent.low > 1e-300 && extent.high > 30 * extent.low;
    const double size = std::max(std::abs(extent.low), std::abs(extent.high));
    if (extent.high - extent.low <= std::max(size * 1e-12, 1e-300)) {
      const double room = whole || size < 1e-290 ? 1 : size / 20;
      extent = {extent.low - room, extent.high + room};
    }
    const double margin = (Scaled(extent.high) - Scaled(extent.low)) * (whole ? 0.01 : 0.04);
    low_ = Scaled(extent.low) - margin;
    high_ = Scaled(extent.high) + margin;
    is_log_ ? AddLogTicks() : AddLinearTicks(whole);
  }

  bool is_log() const { return is_log_; }
  const std::vector<Tick>& ticks() const { return ticks_; }
  double LabelWidth() const {
    size_t letters = 0;
    for (const Tick& tick : ticks_) letters = std::max(letters, tick.label.size());
    return letters * kLetterWidth;
  }
  // From 0 to 1 along the axis.
  double Place(double value) const { return (Scaled(value) - low_) / (high_ - low_); }

 private:
  double Scaled(double value) const { return is_log_ ? std::log10(value) : value; }

  // At multiples of 1, 2 or 5 times a power of ten.
  void AddLinearTicks(bool whole) {
    const double rough = (high_ - low_) / 6;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double ratio = rough / power;
    const double round = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    const double step = whole ? std::max(1.0, round) : round;
    const double size = std::max(-low_, high_);
    const auto [unit, suffix] = size >= 1e6 && step >= 1e5   ? std::pair(1e6, "M")
                                : size >= 1e4 && step >= 1e3 ? std::pair(1e3, "k")
                                                             : std::pair(1.0, "");
    const double first = std::ceil(low_ / step);
    for (int i = 0; (first + i) * step <= high_; ++i) {
      const double value = (first + i) * step;
      const int decimals = DecimalsFor(step / unit * 1.001, 1);
      ticks_.push_back({value, value == 0 ? "0" : Fixed(value / unit, decimals) + suffix});
    }
  }

  void AddLogTicks() {
    const int stride = static_cast<int>(std::ceil((high_ - low_) / 6));
    for (int decade = static_cast<int>(std::floor(low_)); decade <= high_; decade += stride) {
      for (const double factor : {1, 3}) {
        const double value = factor * std::pow(10, decade);
        if ((factor > 1 && high_ - low_ > 3) || Place(value) < 0 || Place(value) > 1) continue;
        ticks_.push_back({value, fmt::format("{:g}", value)});
      }
    }
  }

  bool is_log_ = false;
  double low_ = 0;
  double high_ = 1;
  std::vector<Tick> ticks_;
};

struct Frame {
  Axis x;
  Axis y;
  double left;

  double X(double value) const { return left + x.Place(value) * (kRight - left); }
  double Y(double value) const { return kBottom - y.Place(value) * (kBottom - kTop); }
};

Frame FrameOf(const Chart& chart) {
  Extent x;
  Extent y;
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      if (!IsDrawable(point)) continue;
      x.Include(point.x);
      y.Include(point.y);
    }
  }
  if (chart.marked_x) x.Include(*chart.marked_x);
  const Axis upright(y, false, chart.may_be_log);
  return {Axis(x, chart.whole_x, false), upright,
          upright.LabelWidth() + (chart.y_label.empty() ? 10 : 26)};
}

// Points that would not move the pen are left out.
std::string Line(const std::vector<Point>& pixels) {
  std::string path;
  Point pen;
  for (const Point& pixel : pixels) {
    const bool moves = std::abs(pixel.x - pen.x) + std::abs(pixel.y - pen.y) >= 0.5;
    if (!path.empty() && !moves && &pixel != &pixels.back()) continue;
    path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', pixel.x, pixel.y);
    pen = pixel;
  }
  return path;
}

// A line of no length, with round ends.
std::string Dot(const Point& pixel) { return fmt::format("M{:.1f} {:.1f}h0", pixel.x, pixel.y); }

void DrawTrend(Element group, const std::vector<Point>& points, const Frame& frame) {
  constexpr double kColumnWidth = 2;
  constexpr size_t kMostDotted = 40;
  std::vector<Point> means;
  std::vector<Point> highs;
  std::vector<Point> lows;
  const auto column = [&](size_t i) { return std::floor(frame.X(points[i].x) / kColumnWidth); };
  for (size_t first = 0, end = 0; first < points.size(); first = end) {
    Point sum;
    Extent range;
    for (; end < points.size() && column(end) == column(first); ++end) {
      sum = {sum.x + points[end].x, sum.y + points[end].y};
      range.Include(points[end].y);
    }
    const double x = frame.X(sum.x / (end - first));
    means.push_back({x, frame.Y(std::clamp(sum.y / (end - first), range.low, range.high))});
    highs.push_back({x, frame.Y(range.high)});
    lows.push_back({x, frame.Y(range.low)});
  }
  if (means.size() < points.size()) {
    highs.insert(highs.end(), lows.rbegin(), lows.rend());
    group.Add("path", "band").Set("d", Line(highs) + "Z");
  }
  group.Add("path", "line").Set("d", Line(means));
  if (points.size() > kMostDotted) return;
  for (const Point& point : points) {
    const Element dot = group.Add("circle").Set("r", points.size() == 1 ? 4 : 2.4);
    dot.Set("cx", frame.X(point.x)).Set("cy", frame.Y(point.y));
    dot.Add("title").Text(fmt::format("{}: {}", Fixed(point.x, 0), Number(point.y)));
  }
}

void DrawDots(Element group, const std::vector<Point>& pixels) {
  constexpr size_t kMostLarge = 1000;
  const bool many = pixels.size() > kMostLarge;
  const double cell = many ? 2 : 1;
  std::map<std::pair<int, int>, int64_t> counts;
  int64_t most = 1;
  for (const Point& pixel : pixels) {
    most = std::max(most, ++counts[{std::lround(pixel.x / cell), std::lround(pixel.y / cell)}]);
  }
  std::array<std::string, 4> shades;
  for (const auto& [place, count] : counts) {
    const auto shade = static_cast<size_t>(shades.size() * std::log(count) / std::log(most + 4));
    shades[shade] += Dot({place.first * cell, place.second * cell});
  }
  for (size_t i = 0; i < shades.size(); ++i) {
    if (shades[i].empty()) continue;
    const Element dots = group.Add("path", "dots").Set("stroke-width", many ? 2.6 : 5);
    dots.Set("opacity", many ? 0.25 * (i + 1) : 0.55 + 0.15 * i).Set("d", shades[i]);
  }
}

void Draw(Element svg, const Series& series, const Frame& frame) {
  std::vector<Point> points = series.points;
  std::erase_if(points, std::not_fn(IsDrawable));
  if (points.empty()) return;
  const Element group = svg.Add("g", series.colour);
  if (series.mark == Series::Mark::kTrend) return DrawTrend(group, points, frame);
  for (Point& point : points) point = {frame.X(point.x), frame.Y(point.y)};
  if (series.mark == Series::Mark::kDots) return DrawDots(group, points);
  group.Add("path", series.mark == Series::Mark::kGuide ? "guide" : "line").Set("d", Line(points));
}

void DrawAxes(Element svg, const Chart& chart, const Frame& frame) {
  std::string grid;
  for (const Axis::Tick& tick : frame.y.ticks()) {
    const double y = frame.Y(tick.value);
    grid += Line({{frame.left, y}, {kRight, y}});
    svg.Add("text", "y").Set("x", frame.left - 6).Set("y", y + 4).Text(tick.label);
  }
  double taken = 0;  // Up to where the labels so far reach.
  for (const Axis::Tick& tick : frame.x.ticks()) {
    const double x = frame.X(tick.value);
    grid += Line({{x, kTop}, {x, kBottom}});
    const double half = tick.label.size() * kLetterWidth / 2;
    if (x - half < taken || x + half > kWidth) continue;
    svg.Add("text", "x").Set("x", x).Set("y", kBottom + 15).Text(tick.label);
    taken = x + half + kLetterWidth;
  }
  svg.Add("path", "grid").Set("d", grid);
  svg.Add("text").Set("x", (frame.left + kRight) / 2).Set("y", kHeight - 4).Text(chart.x_label);
  if (chart.y_label.empty()) return;
  const Element label = svg.Add("text").Set("transform", "rotate(-90)");
  label.Set("x", -(kTop + kBottom) / 2).Set("y", 11).Text(chart.y_label);
}

}  // namespace

Element AddChart(Element parent, const Chart& chart) {
  const Frame frame = FrameOf(chart);
  const Element figure = parent.Add("figure", "card chart");
  const Element caption = figure.Add("figcaption");
  caption.Add("b").Text(chart.title);
  if (frame.y.is_log()) caption.Add("span", "quiet").Text("log scale");
  const Element svg = figure.Add("svg").Set("viewBox", fmt::format("0 0 {} {}", kWidth, kHeight));
  svg.Set("role", "img").Set("aria-label", chart.title);
  DrawAxes(svg, chart, frame);
  const Element legend = figure.Add("p", "legend");
  for (const Series& series : chart.series) {
    Draw(svg, series, frame);
    if (series.name.empty()) continue;
    const Element entry = legend.Add("span");
    entry.Add("i", series.mark == Series::Mark::kGuide ? "dashes" : series.colour);
    entry.Text(series.name);
  }
  if (chart.marked_x) {
    const double x = frame.X(*chart.marked_x);
    svg.Add("g", "faint").Add("path", "guide").Set("d", Line({{x, kTop}, {x, kBottom}}));
    const Element entry = legend.Add("span");
    entry.Add("i", "dashes");
    entry.Text(chart.marked_name);
  }
  return figure;
}

}  // namespace lionet::report
