// In the 6 x 6 domain a convolution is 36 separate products, one a component. With V [tiles, C],
// U [F, C] and M [tiles, F] for the transformed input, filters and output:
//   M = V U'      dV = dM U      dU = dM' V
// Threads take whole images, and pass their tiles through all stages in blocks that stay in L2.
#include "backend/cpu/winograd.h"

#include <algorithm>

#include "backend/cpu/axes.h"
#include "backend/cpu/packed.h"
#include "backend/cpu/winograd_transforms.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kComponents = int64_t{kWinogradTile} * kWinogradTile;
constexpr int64_t kBlock = 48;  // Tiles.

// 36 matrices of [rows, columns], in the scratch.
struct Stack {
  Stack(int64_t rows, int64_t columns)
      : columns(columns),
        pitch(RoundUp(columns, kLine)),
        // An odd number of lines apart, a tile's components fall into different sets of the cache.
        stride((rows * pitch / kLine | 1) * kLine),
        row_offsets(Enumerate({{rows, pitch}})),
        column_offsets(Enumerate({{columns, 1}})) {}

  int64_t floats() const { return kComponents * stride; }

  template <typename T>
  Cells<T> Row(T* data, int64_t row) const {
    return {data, row * pitch, kWinogradTile * stride, stride};
  }

  template <typename T>
  Matrix<T> Component(T* data, int64_t component) const {
    return {data + component * stride, row_offsets.data(), column_offsets.data()};
  }

  int64_t columns;
  int64_t pitch;
  int64_t stride;
  Offsets row_offsets;
  Offsets column_offsets;
};

// x or y, cut into tiles.
struct TiledMaps {
  TiledMaps(const Shape& shape, const Shape& pad, const Shape& y, int64_t step,
            TransformPair transforms)
      : height(shape[1]),
        width(shape[2]),
        top(pad[0]),
        left(pad[1]),
        step(step),
        across(CeilDiv(y[2], step)),
        tiles(CeilDiv(y[1], step) * across),
        transforms(transforms),
        block(kBlock, shape[3]) {}

  int64_t image_floats() const { return height * width * block.columns; }

  // Tiles are numbered through all the images.
  template <typename T>
  Cells<T> Tile(T* data, int64_t tile) const {
    const int64_t row = tile % tiles / across * step - top;
    const int64_t column = tile % tiles % across * step - left;
    const auto inside = [](int64_t first, int64_t size) {
      const auto below = [](int64_t end) {
        return (1U << std::clamp<int64_t>(end, 0, kWinogradTile)) - 1;
      };
      return below(size - first) & ~below(-first);
    };
    return {data,
            tile / tiles * image_floats() + (row * width + column) * block.columns,
            width * block.columns,
            block.columns,
            inside(row, height),
            inside(column, width)};
  }

  void Enter(const float* maps, int64_t first_tile, int64_t count, float* to) const {
    for (int64_t i = 0; i < count; ++i) {
      transforms.enter(Tile(maps, first_tile + i), block.Row(to, i), block.columns, false, nullptr);
    }
  }

  // Tiles that overlap are added up, into an image that the first of them clears.
  void Leave(const float* from, int64_t first_tile, int64_t count, bool overlap, const float* bias,
             float* maps) const {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t tile = first_tile + i;
      if (overlap && tile % tiles == 0) {
        std::fill_n(maps + tile / tiles * image_floats(), image_floats(), 0.0F);
      }
      transforms.leave(block.Row(from, i), Tile(maps, tile), block.columns, overlap, bias);
    }
  }

  int64_t height;
  int64_t width;
  int64_t top;
  int64_t left;
  int64_t step;
  int64_t across;
  int64_t tiles;  // Of one image.
  TransformPair transforms;
  Stack block;
};

struct Problem {
  // Calls `body(first tile, tiles)` for each block of a share of the images.
  template <typename Body>
  void ForBlocks(Share share, const Body& body) const {
    for (int64_t tile = share.begin * x.tiles; tile < share.end * x.tiles; tile += kBlock) {
      body(tile, std::min(kBlock, share.end * x.tiles - tile));
    }
  }

  template <typename T>
  Cells<T> Filter(T* w, int64_t filter) const {
    return {w, filter * size * size * u.columns, size * u.columns, u.columns};
  }

  int64_t filters() const { return y.block.columns; }
  int64_t image_cost() const { return x.tiles * u.floats() / kProductsAFloat; }
  int shares() const { return team.Shares(images, image_cost()); }

  Team team;
  int64_t images;
  int64_t size;  // Of a filter.
  TiledMaps x;
  TiledMaps y;
  Stack u;
  TransformPair filter_transforms;
};

// From x to y if `forward`, else from dy to dx. The scratch holds U packed, and then either U as it
// leaves the transform or each share's two blocks.
Routine Propagate(const Problem& p, bool forward) {
  const int64_t depth = forward ? p.u.columns : p.filters();
  const int64_t width = forward ? p.filters() : p.u.columns;
  const std::vector<Panel> panels = CutPanels(width, width);
  const int64_t packed_floats = RoundUp(depth * panels.back().end(), kLine);
  const int64_t share_floats = Apart(p.x.block.floats() + p.y.block.floats());
  const auto run = [=](const Arguments& arguments) {
    const auto packed = [&](int64_t component) {
      return Packed{panels, depth, Data(arguments.scratch) + component * packed_floats};
    };
    float* rest = packed(kComponents).data;
    p.team.For(p.filters(), 2 * kComponents * p.u.pitch, [&](Share share) {
      for (int64_t f = share.begin; f < share.end; ++f) {
        p.filter_transforms.enter(p.Filter(Input(arguments, 1), f), p.u.Row(rest, f), p.u.columns,
                                  false, nullptr);
      }
    });
    p.team.For(kComponents, 2 * packed_floats, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        packed(i).Pack(rest + i * p.u.stride, p.u.pitch, forward);
      }
    });
    const TiledMaps& from = forward ? p.x : p.y;
    const TiledMaps& to = forward ? p.y : p.x;
    p.team.For(p.images, p.image_cost(), [&](Share share) {
      float* in = rest + share.index * share_floats;
      float* out = in + from.block.floats();
      p.ForBlocks(share, [&](int64_t tile, int64_t count) {
        from.Enter(Input(arguments, 0), tile, count, in);
        for (int64_t i = 0; i < kComponents; ++i) {
          Multiply(from.block.Component<const float>(in, i), count, packed(i),
                   to.block.Component(out, i), false);
        }
        to.Leave(out, tile, count, !forward, Input(arguments, 2), Output(arguments, 0));
      });
    });
  };
  return {run, kComponents * packed_floats + std::max(p.u.floats(), p.shares() * share_floats)};
}

// Each share sums its tiles into a dU of its own, and those are added in order.
Routine WeightGradient(const Problem& p) {
  const std::vector<Panel> panels = CutPanels(p.u.columns, p.u.columns);
  const int64_t share_floats =
      Apart(p.u.floats() + p.x.block.floats() + p.y.block.floats() + kBlock * p.u.pitch);
  const auto run = [=](const Arguments& arguments) {
    p.team.For(p.images, p.image_cost(), [&](Share share) {
      float* du = Data(arguments.scratch) + share.index * share_floats;
      float* v = du + p.u.floats();
      float* dm = v + p.x.block.floats();
      p.ForBlocks(share, [&](int64_t tile, int64_t count) {
        p.x.Enter(Input(arguments, 1), tile, count, v);
        p.y.Enter(Input(arguments, 0), tile, count, dm);
        const Packed packed{panels, count, dm + p.y.block.floats()};
        for (int64_t i = 0; i < kComponents; ++i) {
          packed.Pack(v + i * p.x.block.stride, p.x.block.pitch, false);
          Multiply(p.y.block.Component<const float>(dm, i).Transposed(), p.filters(), packed,
                   p.u.Component(du, i), tile > share.begin * p.x.tiles);
        }
      });
    });
    const int shares = p.shares();
    p.team.For(p.filters(), (shares + 1) * kComponents * p.u.pitch, [&](Share share) {
      float* du = Data(arguments.scratch);
      for (int64_t f = share.begin; f < share.end; ++f) {
        for (int64_t i = 0; i < kComponents; ++i) {
          float* total = du + i * p.u.stride + f * p.u.pitch;
          for (int s = 1; s < shares; ++s) AddTo(total + s * share_floats, p.u.columns, total);
        }
        p.filter_transforms.leave(p.u.Row<const float>(du, f), p.Filter(Output(arguments, 0), f),
                                  p.u.columns, false, nullptr);
      }
    });
  };
  return {run, p.shares() * share_floats};
}

// Compares the two methods' work, in multiply-adds. The factors are measured ones.
bool Pays(int64_t size, const Shape& x, const Shape& y) {
  constexpr double kShallowProduct = 1.2;   // Sums over channels alone are short.
  constexpr double kTileTransform = 12;     // A component of a channel.
  constexpr double kFilterTransform = 120;  // A component of a weight.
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
      window.stride != Shape{1, 1} || window.dilation != Shape{1, 1} || !Pays(size, x, y)) {
    return {};
  }
  // An output takes on the rounding of its whole tile, which swamps one that lies mostly on
  // padding.
  if (std::max({window.pad[0], window.pad[1], window.pad_end[0], window.pad_end[1]}) > size / 2)
    return {};
  const int64_t step = kWinogradTile + 1 - size;
  const WinogradTransforms transforms = TransformsFor(size);
  const Problem problem{.team = team,
                        .images = x[0],
                        .size = size,
                        .x = {x, window.pad, y, step, transforms.input},
                        .y = {y, {0, 0}, y, step, transforms.output},
                        .u = {y[3], x[3]},
                        .filter_transforms = transforms.filter};
  Routine routine = std::holds_alternative<op::ConvGradWeight>(signature.op)
                        ? WeightGradient(problem)
                        : Propagate(problem, std::holds_alternative<op::Conv>(signature.op));
  routine.implementation = SimdTarget().name + " Winograd";
  return routine;
}

}  // namespace lionet::cpu
