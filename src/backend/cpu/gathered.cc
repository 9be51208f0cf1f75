// X has a row for each output position, and a column for each tap and channel. dY has a row for
// each input cell, and a column for each tap and filter:
//   y = X w'      dw = dy' X      dx = dY w
// With many filters, copying an element is little beside multiplying it. In return the threads can
// share the weights out, where they would else each pass over them all for a few small images.
//
// Under a stride, a cell meets only the taps whose place has the same remainder as its own: its
// phase. So that no zeros are multiplied, dx is one product for each phase.
#include "backend/cpu/gathered.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/cpu/multiplier.h"
#include "backend/cpu/product.h"
#include "backend/cpu/window_links.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kLeastFilters = 128;

// The elements of one image or filter.
int64_t Each(const Shape& shape) { return ElementCount(shape) / shape[0]; }

std::shared_ptr<const Patches> PatchesOfX(const Window& window, const Shape& x, const Shape& y) {
  const WindowLinks links(window, x, y, false);
  const int64_t taps = ElementCount(window.size);
  std::vector<int64_t> offsets(links.cells() * taps, Patches::kPadding);
  for (int64_t cell = 0; cell < links.cells(); ++cell) {
    for (const Link& link : links.Of(cell)) offsets[cell * taps + link.tap] = link.offset;
  }
  return std::make_shared<Patches>(offsets, taps, x.back(), Each(x));
}

// The points of a grid, row-major, by the remainders of first + i * step over the stride.
std::map<int64_t, std::vector<int64_t>> ByPhase(const Shape& grid, const Shape& first,
                                                const Shape& step, const Shape& stride) {
  std::map<int64_t, std::vector<int64_t>> points;
  for (int64_t point = 0, count = ElementCount(grid); point < count; ++point) {
    int64_t phase = 0;
    int64_t rest = point;
    for (size_t axis = grid.size(); axis-- > 0; rest /= grid[axis]) {
      phase = phase * stride[axis] + (first[axis] + rest % grid[axis] * step[axis]) % stride[axis];
    }
    points[phase].push_back(point);
  }
  return points;
}

// The product that writes `cells` of dx, which meet only `taps`.
Routine PlanPhase(const WindowLinks& links, const std::vector<int64_t>& cells,
                  const std::vector<int64_t>& taps, const Signature& signature, Team team) {
  const Shape& x = signature.outputs[0].shape;
  const Shape& y = signature.inputs[0].shape;
  const int64_t channels = x.back();
  const int64_t filters = y.back();
  std::vector<int64_t> of_dy(cells.size() * taps.size(), Patches::kPadding);
  std::vector<int64_t> of_dx;
  for (const int64_t cell : cells) {
    for (const Link& link : links.Of(cell)) {
      const size_t tap = std::ranges::lower_bound(taps, link.tap) - taps.begin();
      of_dy[of_dx.size() * taps.size() + tap] = link.offset / channels * filters;
    }
    of_dx.push_back(cell * channels);
  }
  const int64_t filter_size = Each(signature.inputs[1].shape);
  std::vector<int64_t> of_w;
  for (const int64_t tap : taps) {
    for (int64_t f = 0; f < filters; ++f) of_w.push_back(f * filter_size + tap * channels);
  }
  ProductPatches patches = {std::make_shared<Patches>(of_dy, taps.size(), filters, Each(y)),
                            std::make_shared<Patches>(of_w, 1, channels, 0)};
  if (std::ssize(cells) < links.cells()) {
    patches.y = std::make_shared<Patches>(of_dx, 1, channels, Each(x));
  }
  const ProductShape shape = {1, x[0] * std::ssize(cells), channels, std::ssize(of_w)};
  return PlanProduct({}, shape, patches, signature, team);
}

Routine InputGradient(const Window& window, const Shape& x, const Shape& y,
                      const Signature& signature, Team team) {
  const WindowLinks links(window, x, y, true);
  const size_t rank = window.size.size();
  const auto taps = ByPhase(window.size, Shape(rank, 0), window.dilation, window.stride);
  Routine whole;
  std::vector<Routine> phases;
  int64_t cleared_bytes = 0;  // All of dx, if some cells meet no tap.
  for (const auto& [phase, cells] :
       ByPhase({x.begin() + 1, x.end() - 1}, window.pad, Shape(rank, 1), window.stride)) {
    if (!taps.contains(phase)) {
      cleared_bytes = static_cast<int64_t>(signature.outputs[0].bytes());
      continue;
    }
    phases.push_back(PlanPhase(links, cells, taps.at(phase), signature, team));
    whole.scratch_floats = std::max(whole.scratch_floats, phases.back().scratch_floats);
    whole.implementation = phases.back().implementation;
  }
  whole.run = [=](const Arguments& arguments) {
    team.For(cleared_bytes, 1, [&](Share share) {
      std::memset(Output<std::byte>(arguments, 0) + share.begin, 0, share.size());
    });
    for (const Routine& phase : phases) phase.run(arguments);
  };
  return whole;
}

}  // namespace

std::optional<Routine> PlanGathered(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team) {
  const int64_t rows = ElementCount(y) / y.back();
  const int64_t filters = y.back();
  const int64_t patch = ElementCount(conv.window.size) * x.back();
  const bool is_x =
      patch == x.back() && ElementCount(conv.window.stride) == 1 && rows * patch == ElementCount(x);
  // The other way has no AMX, and few images leave its threads idle.
  const bool pays = is_x || filters >= kLeastFilters || x[0] < team.threads() ||
                    (IsNarrow(signature.inputs[0].dtype) && Bf16Multiplier() == Multiplier::kTiles);
  if (conv.groups != 1 || !pays) return {};

  const auto patches = [&] { return is_x ? nullptr : PatchesOfX(conv.window, x, y); };
  Routine routine;
  if (std::holds_alternative<op::Conv>(signature.op)) {
    routine = PlanProduct({false, true}, {1, rows, filters, patch}, {patches()}, signature, team);
  } else if (std::holds_alternative<op::ConvGradWeight>(signature.op)) {
    routine =
        PlanProduct({true, false}, {1, filters, patch, rows}, {.b = patches()}, signature, team);
  } else if (is_x) {
    routine = PlanProduct({}, {1, rows, patch, filters}, {}, signature, team);
  } else {
    routine = InputGradient(conv.window, x, y, signature, team);
  }
  if (!is_x) routine.implementation += " on patches";
  return routine;
}

}  // namespace lionet::cpu
