#include "backend/cpu/window_links.h"

#include <numeric>

namespace lionet::cpu {
namespace {

struct Tap {
  int64_t cell = 0;
  int64_t index = 0;
};

// The taps of one output that lie on real cells.
std::vector<Tap> RealTaps(const Window& window, const Shape& x, const Shape& y, int64_t output) {
  std::vector<Tap> taps = {{}};
  int64_t inner_outputs = ElementCount({y.begin() + 1, y.end() - 1});
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    inner_outputs /= y[axis + 1];
    const int64_t first =
        output / inner_outputs % y[axis + 1] * window.stride[axis] - window.pad[axis];
    std::vector<Tap> longer;
    for (const Tap& tap : taps) {
      for (int64_t k = 0; k < window.size[axis]; ++k) {
        const int64_t place = first + k * window.dilation[axis];
        if (place < 0 || place >= x[axis + 1]) continue;
        longer.push_back({tap.cell * x[axis + 1] + place, tap.index * window.size[axis] + k});
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

}  // namespace

// A counting sort of the (output, tap) pairs by the cell that is written.
WindowLinks::WindowLinks(const Window& window, const Shape& x, const Shape& y, bool backward,
                         PoolMode mode) {
  const int64_t channels = x.back();
  const int64_t outputs = ElementCount(y) / y[0] / y.back();
  const auto for_each_link = [&](const auto& visit) {
    for (int64_t output = 0; output < outputs; ++output) {
      const std::vector<Tap> taps = RealTaps(window, x, y, output);
      const int64_t divisor =
          mode == PoolMode::kAverage ? std::ssize(taps) : ElementCount(window.size);
      for (const Tap& tap : taps) {
        visit(backward ? tap.cell : output,
              Link{static_cast<std::ptrdiff_t>((backward ? output : tap.cell) * channels),
                   static_cast<int32_t>(tap.index), 1 / static_cast<float>(divisor)});
      }
    }
  };
  starts_.resize((backward ? ElementCount(x) / x[0] / channels : outputs) + 1);
  for_each_link([&](int64_t cell, const Link& /*link*/) { ++starts_[cell + 1]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  links_.resize(starts_.back());
  std::vector<size_t> next = starts_;
  for_each_link([&](int64_t cell, const Link& link) { links_[next[cell]++] = link; });
}

}  // namespace lionet::cpu
