// In the 6 x 6 domain a convolution is 36 separate products, one a component. With V [tiles, C],
// U [C, F] and M [tiles, F] for the transformed input, filters and output:
//   M = V U      dU' = dM' V
// dx is itself a convolution, of dy with the filters turned half round. Or, where that would need
// too much padding, it is the sum of the overlapping tiles dV = dM U'.
//
// The domain holds 2 to 4 times the floats, so of tiles and weights only the smaller kind is
// transformed whole. The threads share out the other, and pass it through all stages in blocks that
// stay in L2.
#include "backend/cpu/winograd.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/blocks.h"
#include "backend/cpu/winograd_tiles.h"

namespace lionet::cpu {
namespace {

// A block when the tiles are shared out.
constexpr int64_t kTiles = 48;
// When the weights are: so many channels by a panel of filters, for a range of tiles; and for the
// gradient, so many filters by a panel of channels.
constexpr int64_t kChannels = 64;
constexpr int64_t kLeastTiles = 24;
constexpr int64_t kMostTiles = 128;
constexpr int64_t kFilters = 48;

// From x to y. For dx, those are dy and dx.
struct Problem {
  int64_t tiles() const { return x.tiles(); }
  int64_t weights() const { return x.channels() * y.channels(); }
  int64_t tile_cost() const { return kComponents * weights() / kProductsAFloat; }

  Team team;
  TiledMaps x;
  TiledMaps y;
  Filters w;
  bool overlaps = false;  // The tiles of y do, so a thread must have whole images.
};

// Block `index` of `count` items in blocks of `size`.
Share Block(int64_t count, int64_t size, int64_t index) {
  return All(count).From(index * size).First(size);
}

// The scratch holds U, and then each thread's block of V and of M.
Routine ConvolveByTiles(const Problem& p) {
  const int64_t channels = p.x.channels();
  const int64_t filters = p.y.channels();
  const StackLayout u_layout(channels, filters);
  const StackLayout v_layout(kTiles, channels);
  const StackLayout m_layout(kTiles, filters);
  const int64_t grain = p.overlaps ? p.tiles() / p.y.images() : 1;
  const Deck deck(p.team, p.tiles() / grain, grain * p.tile_cost(), kTiles / 2 / grain);
  const int64_t thread_floats =
      Apart(std::max(v_layout.floats() + m_layout.floats(), p.w.spare_floats()));
  const auto run = [=](const Arguments& arguments) {
    const float* x = Input(arguments, 0);
    float* y = Output(arguments, 0);
    const Stack u{&u_layout, Data(arguments.scratch)};
    const auto own = [&](int thread) {
      return u.data + u_layout.floats() + thread * thread_floats;
    };
    p.team.For(channels, kComponents * filters, [&](Share rows) {
      p.w.Enter(Input(arguments, 1), rows, All(filters), u.From(rows.begin, 0), own(rows.index));
    });
    deck.Deal([&](Share piece, int thread) {
      const Stack v{&v_layout, own(thread)};
      const Stack m{&m_layout, v.data + v_layout.floats()};
      Share left = {0, piece.begin * grain, piece.end * grain};
      for (; left.size() > 0; left = left.From(kTiles)) {
        const Share tiles = left.First(kTiles);
        p.x.Enter(x, tiles, All(channels), v);
        if (p.overlaps) p.y.Clear(tiles, y);
        Multiply({v, u, m, tiles.size(), channels, filters}, p.y.Under(y, tiles),
                 p.x.Under(x, {0, tiles.end, tiles.end + kTiles}));
        p.y.Leave(m, tiles, All(filters), Input(arguments, 2), y);
      }
    });
  };
  return {run, u_layout.floats() + p.team.threads() * thread_floats};
}

void LeaveWhole(const Problem& p, Stack du, float* dw) {
  p.team.For(p.y.channels(), kComponents * p.x.channels(),
             [&](Share rows) { p.w.Leave(du.From(rows.begin, 0), rows, All(p.x.channels()), dw); });
}

// Each piece of the tiles is summed into a dU' of its own, and those are added in order.
Routine DifferentiateByTiles(const Problem& p) {
  const int64_t channels = p.x.channels();
  const int64_t filters = p.y.channels();
  const StackLayout du_layout(filters, channels);
  const StackLayout v_layout(kTiles, channels);
  const StackLayout dm_layout(kTiles, filters);
  const Deck deck(p.team, p.tiles(), p.tile_cost(), std::max(kTiles, 4 * filters));
  const int64_t thread_floats = Apart(v_layout.floats() + dm_layout.floats());
  const auto run = [=](const Arguments& arguments) {
    const float* dy = Input(arguments, 0);
    const float* x = Input(arguments, 1);
    float* sums = Data(arguments.scratch) + deck.threads() * thread_floats;
    deck.Deal([&](Share piece, int thread) {
      const Stack v{&v_layout, Data(arguments.scratch) + thread * thread_floats};
      const Stack dm{&dm_layout, v.data + v_layout.floats()};
      const Stack du{&du_layout, sums + piece.index * du_layout.floats()};
      for (Share left = piece; left.size() > 0; left = left.From(kTiles)) {
        const Share tiles = left.First(kTiles);
        const Share next = {0, tiles.end, tiles.end + kTiles};
        p.x.Enter(x, tiles, All(channels), v);
        p.y.Enter(dy, tiles, All(filters), dm);
        Multiply({dm, v, du, filters, tiles.size(), channels, true, tiles.begin > piece.begin},
                 p.x.Under(x, next), p.y.Under(dy, next));
      }
    });
    p.team.For(kComponents, deck.pieces() * du_layout.stride, [&](Share components) {
      float* total = sums + components.begin * du_layout.stride;
      for (int piece = 1; piece < deck.pieces(); ++piece) {
        AddTo(total + piece * du_layout.floats(), components.size() * du_layout.stride, total);
      }
    });
    LeaveWhole(p, {&du_layout, sums}, Output(arguments, 0));
  };
  return {run, deck.threads() * thread_floats + deck.pieces() * du_layout.floats()};
}

void EnterWhole(const TiledMaps& maps, const float* from, Stack to, Team team) {
  team.For(maps.tiles(), kComponents * maps.channels(), [&](Share tiles) {
    maps.Enter(from, tiles, All(maps.channels()), to.From(tiles.begin, 0));
  });
}

// The scratch holds V, and then each thread's block of U and of M. An item is a panel of the
// filters, for a block of tiles; its U is made a few channels at a time, just before it is used.
Routine ConvolveByWeights(const Problem& p) {
  const int64_t channels = p.x.channels();
  const int64_t filters = p.y.channels();
  const int64_t width = SimdTarget().panel_width;
  const int64_t panels = CeilDiv(filters, width);
  const int64_t blocks =
      std::max(CeilDiv(p.tiles(), kMostTiles),
               std::min(p.tiles() / kLeastTiles, CeilDiv<int64_t>(p.team.threads(), panels)));
  const int64_t block_tiles = CeilDiv(p.tiles(), blocks);
  const StackLayout v_layout(p.tiles(), channels, kChannels);
  const int64_t depth = v_layout.pitch;
  const StackLayout u_layout(depth, width);
  const StackLayout m_layout(block_tiles, width);
  const Deck deck(p.team, CeilDiv(p.tiles(), block_tiles) * panels,
                  block_tiles * p.tile_cost() / panels);
  const int64_t thread_floats = Apart(u_layout.floats() + m_layout.floats() + p.w.spare_floats());
  const auto run = [=](const Arguments& arguments) {
    const float* w = Input(arguments, 1);
    const Stack v{&v_layout, Data(arguments.scratch)};
    EnterWhole(p.x, Input(arguments, 0), v, p.team);
    deck.Deal([&](Share piece, int thread) {
      const Stack u{&u_layout, v.data + v_layout.floats() + thread * thread_floats};
      const Stack m{&m_layout, u.data + u_layout.floats()};
      for (int64_t item = piece.begin; item < piece.end; ++item) {
        const Share tiles = Block(p.tiles(), block_tiles, item / panels);
        const Share columns = Block(filters, width, item % panels);
        for (Share left = All(channels); left.size() > 0; left = left.From(depth)) {
          const Share rows = left.First(depth);
          const bool is_last = rows.end == channels;
          const Share next_rows = (is_last ? All(channels) : left.From(depth)).First(depth);
          const Share next_columns = is_last ? Block(filters, width, (item + 1) % panels) : columns;
          p.w.Enter(w, rows, columns, u, m.data + m_layout.floats());
          Multiply({v.From(tiles.begin, rows.begin), u, m, tiles.size(), rows.size(),
                    columns.size(), false, rows.begin > 0},
                   p.w.transposed ? p.w.Under(w, next_rows, next_columns)
                                  : p.w.Under(w, next_columns, next_rows));
        }
        p.y.Leave(m, tiles, columns, Input(arguments, 2), Output(arguments, 0));
      }
    });
  };
  return {run, v_layout.floats() + deck.threads() * thread_floats};
}

// V and dM, transformed whole, at the start of the scratch.
struct WholeTiles {
  explicit WholeTiles(const Problem& p)
      : v_layout(p.tiles(), p.x.channels()), dm_layout(p.tiles(), p.y.channels(), kFilters) {}

  int64_t floats() const { return v_layout.floats() + dm_layout.floats(); }

  std::pair<Stack, Stack> Enter(const Problem& p, const Arguments& arguments) const {
    const Stack v{&v_layout, Data(arguments.scratch)};
    const Stack dm{&dm_layout, v.data + v_layout.floats()};
    EnterWhole(p.x, Input(arguments, 1), v, p.team);
    EnterWhole(p.y, Input(arguments, 0), dm, p.team);
    return {v, dm};
  }

  StackLayout v_layout;
  StackLayout dm_layout;
};

// Where dU' has too few blocks to go round the threads, they share out its components. The scratch
// ends with all of dU'.
Routine DifferentiateByComponents(const Problem& p, const WholeTiles& whole) {
  const int64_t channels = p.x.channels();
  const int64_t filters = p.y.channels();
  const int64_t height = whole.dm_layout.pitch;
  const StackLayout du_layout(filters, channels);
  const int64_t down = CeilDiv(filters, height);
  const Deck deck(p.team, kComponents * down, p.tiles() * p.tile_cost() / (kComponents * down));
  const auto run = [=](const Arguments& arguments) {
    const auto [v, dm] = whole.Enter(p, arguments);
    const Stack du{&du_layout, Data(arguments.scratch) + whole.floats()};
    deck.Deal([&, v = v, dm = dm](Share piece, int /*thread*/) {
      for (int64_t item = piece.begin; item < piece.end; ++item) {
        const Share rows = Block(filters, height, item % down);
        Multiply({dm.From(0, rows.begin), v, du.From(rows.begin, 0), rows.size(), p.tiles(),
                  channels, true, false, Block(kComponents, 1, item / down)},
                 {});
      }
    });
    LeaveWhole(p, du, Output(arguments, 0));
  };
  return {run, whole.floats() + du_layout.floats()};
}

// The scratch holds V and dM, and then each thread's block of dU', which is an item.
Routine DifferentiateByWeights(const Problem& p) {
  const int64_t channels = p.x.channels();
  const int64_t filters = p.y.channels();
  const WholeTiles whole(p);
  const int64_t height = whole.dm_layout.pitch;
  const int64_t width = whole.v_layout.pitch;
  const int64_t down = CeilDiv(filters, height);
  const int64_t across = CeilDiv(channels, width);
  if (down * across < 2 * p.team.threads()) return DifferentiateByComponents(p, whole);
  const StackLayout du_layout(height, width);
  const Deck deck(p.team, down * across, p.tiles() * p.tile_cost() / (down * across));
  const int64_t thread_floats = Apart(du_layout.floats());
  const auto run = [=](const Arguments& arguments) {
    float* dw = Output(arguments, 0);
    const auto [v, dm] = whole.Enter(p, arguments);
    deck.Deal([&, v = v, dm = dm](Share piece, int thread) {
      const Stack du{&du_layout, Data(arguments.scratch) + whole.floats() + thread * thread_floats};
      for (int64_t item = piece.begin; item < piece.end; ++item) {
        const Share rows = Block(filters, height, item / across);
        const Share columns = Block(channels, width, item % across);
        Multiply({dm.From(0, rows.begin), v.From(0, columns.begin), du, rows.size(), p.tiles(),
                  columns.size(), true},
                 p.w.Under(dw, rows, columns));
        p.w.Leave(du, rows, columns, dw);
      }
    });
  };
  return {run, whole.floats() + deck.threads() * thread_floats};
}

// Compares the two methods' work, in multiply-adds. The factors are measured ones.
bool Pays(int64_t size, const Shape& x, const Shape& y) {
  constexpr double kShallowProduct = 1.2;  // Sums over channels alone are short.
  constexpr double kTileTransform = 12;    // A component of a channel.
  constexpr double kFilterTransform = 12;  // A component of a weight.
  const int64_t step = kWinogradTile + 1 - size;
  const auto tiles = static_cast<double>(y[0] * CeilDiv(y[1], step) * CeilDiv(y[2], step));
  const auto channels = static_cast<double>(RoundUp(x[3], kLine));
  const auto filters = static_cast<double>(RoundUp(y[3], kLine));
  const double component = (tiles * kShallowProduct + kFilterTransform) * channels * filters +
                           tiles * kTileTransform * (channels + filters);
  return kComponents * component <
         static_cast<double>(y[0] * y[1] * y[2] * size * size * x[3]) * filters;
}

}  // namespace

std::optional<Routine> PlanWinograd(const op::Conv& conv, const Shape& x, const Shape& y,
                                    const Signature& signature, Team team) {
  const Window& window = conv.window;
  const int64_t size = window.size[0];
  if (conv.groups != 1 || (size != 3 && size != 5) || window.size != Shape{size, size} ||
      window.stride != Shape{1, 1} || window.dilation != Shape{1, 1}) {
    return {};
  }
  // An output takes on the rounding of its whole tile, which swamps one that lies mostly on
  // padding.
  if (std::max({window.pad[0], window.pad[1], window.pad_end[0], window.pad_end[1]}) > size / 2) {
    return {};
  }
  const bool backward = std::holds_alternative<op::ConvGradInput>(signature.op);
  const bool turned = backward && window.pad == Shape(2, size / 2) && window.pad_end == window.pad;
  if (!Pays(size, x, y)) return {};

  const int64_t step = kWinogradTile + 1 - size;
  const WinogradTransforms transforms = TransformsFor(size);
  Problem p{.team = team,
            .x = {turned ? y : x, window.pad, y, step, transforms.input},
            .y = {turned ? x : y, {0, 0}, y, step, transforms.output},
            .w = {size, x[3], backward, turned, transforms.filter},
            .overlaps = backward && !turned};
  if (p.overlaps) std::swap(p.x, p.y);
  // The transforms of 5 x 5 filters round more, which shows in a gradient of few terms.
  const bool of_weights = std::holds_alternative<op::ConvGradWeight>(signature.op);
  if (of_weights && size == 5 && p.tiles() < 160) return {};
  // Each thread would else pass over all of U for its share of the tiles.
  const bool by_weights =
      !p.overlaps && p.tiles() / team.threads() * (x[3] + y[3]) < 2 * p.weights();
  Routine routine;
  if (of_weights) {
    routine = by_weights ? DifferentiateByWeights(p) : DifferentiateByTiles(p);
  } else {
    routine = by_weights ? ConvolveByWeights(p) : ConvolveByTiles(p);
  }
  routine.implementation = SimdTarget().name + " Winograd" + (by_weights ? " by weights" : "");
  return routine;
}

}  // namespace lionet::cpu
