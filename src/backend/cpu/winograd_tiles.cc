#include "backend/cpu/winograd_tiles.h"

#include <algorithm>

#include "backend/cpu/blocks.h"

namespace lionet::cpu {

// An odd number of lines apart, a tile's components fall into different sets of the cache.
StackLayout::StackLayout(int64_t rows, int64_t columns, int64_t widest)
    : pitch(RoundUp(CeilDiv(columns, CeilDiv(columns, widest)), SimdTarget().lanes)),
      panel_floats(rows * pitch),
      stride((CeilDiv(rows * RoundUp(columns, pitch), kLine) | 1) * kLine),
      row_offsets(Enumerate({{rows, pitch}})),
      column_offsets(Enumerate({{CeilDiv(columns, pitch), panel_floats}, {pitch, 1}})) {}

void Multiply(const StackProduct& product, const Region& first, const Region& second) {
  const int64_t pitch = product.b.layout->pitch;
  const bool spills =
      product.a.layout->floats() + product.b.layout->floats() + product.c.layout->floats() >
      SimdTarget().cache_floats / 2;
  for (auto i = static_cast<int>(product.components.begin); i < product.components.end; ++i) {
    Lookahead ahead(product.rows * product.depth * product.width);
    ahead.Add(first.Part(kComponents, i));
    ahead.Add(second.Part(kComponents, i));
    // The processor follows b and c by itself.
    if (spills && i + 1 < kComponents) {
      ahead.Add(product.transpose_a ? product.a.Under(i + 1, product.depth, product.rows)
                                    : product.a.Under(i + 1, product.rows, product.depth));
    }
    const auto a = product.a.Component<const float>(i);
    for (int64_t column = 0; column < product.width; column += pitch) {
      MultiplyPanel({.a = product.transpose_a ? a.Transposed() : a,
                     .b = product.b.From(0, column).Component<const float>(i).data,
                     .b_pitch = pitch,
                     .c = product.c.Component<float>(i).From(0, column),
                     .rows = product.rows,
                     .depth = product.depth,
                     .width = std::min(pitch, product.width - column),
                     .accumulate = product.accumulate,
                     .ahead = &ahead});
    }
  }
}

TiledMaps::TiledMaps(const Shape& shape, const Shape& pad, const Shape& outputs, int64_t step,
                     TransformPair transforms)
    : images_(shape[0]),
      height_(shape[1]),
      width_(shape[2]),
      channels_(shape[3]),
      top_(pad[0]),
      left_(pad[1]),
      step_(step),
      down_(CeilDiv(outputs[1], step)),
      across_(CeilDiv(outputs[2], step)),
      transforms_(transforms) {}

// Calls `body(a tile, its row of the stack, channels)` for each tile and panel.
template <typename T, typename Body>
void TiledMaps::ForTiles(T* maps, Share tiles, Share channels, Stack stack,
                         const Body& body) const {
  const auto inside = [](int64_t first, int64_t size) {
    const auto below = [](int64_t end) {
      return (1U << std::clamp<int64_t>(end, 0, kWinogradTile)) - 1;
    };
    return below(size - first) & ~below(-first);
  };
  for (int64_t tile = tiles.begin; tile < tiles.end;) {
    const int64_t band = tile / across_;
    const int64_t row = band % down_ * step_ - top_;
    const int64_t line = (band / down_ * height_ + row) * width_;
    for (; tile < std::min(tiles.end, (band + 1) * across_); ++tile) {
      const int64_t column = (tile - band * across_) * step_ - left_;
      for (Share left = channels; left.size() > 0; left = left.From(stack.layout->pitch)) {
        body(Cells<T>{maps, (line + column) * channels_ + left.begin, width_ * channels_, channels_,
                      inside(row, height_), inside(column, width_)},
             stack.From(tile - tiles.begin, left.begin - channels.begin),
             left.First(stack.layout->pitch));
      }
    }
  }
}

void TiledMaps::Enter(const float* maps, Share tiles, Share channels, Stack to) const {
  ForTiles(maps, tiles, channels, to, [&](const Cells<const float>& tile, Stack row, Share panel) {
    transforms_.enter(tile, row.Row<float>(), panel.size(), nullptr);
  });
}

void TiledMaps::Leave(Stack from, Share tiles, Share channels, const float* bias,
                      float* maps) const {
  ForTiles(maps, tiles, channels, from, [&](const Cells<float>& tile, Stack row, Share panel) {
    transforms_.leave(row.Row<const float>(), tile, panel.size(),
                      bias == nullptr ? nullptr : bias + panel.begin);
  });
}

void TiledMaps::Clear(Share tiles, float* maps) const {
  const int64_t image_floats = height_ * width_ * channels_;
  std::fill(maps + CeilDiv(tiles.begin, down_ * across_) * image_floats,
            maps + CeilDiv(tiles.end, down_ * across_) * image_floats, 0.0F);
}

Region TiledMaps::Under(const float* maps, Share tiles) const {
  const auto line_at = [&](int64_t tile) {
    const int64_t band = CeilDiv(std::min(tile, this->tiles()), across_);
    const int64_t row = band % down_ == 0 ? 0 : std::min(height_, band % down_ * step_ + top_);
    return band / down_ * height_ + row;
  };
  const int64_t first = line_at(tiles.begin);
  const int64_t line_floats = width_ * channels_;
  return {maps + first * line_floats, 0, 1, (line_at(tiles.end) - first) * line_floats};
}

// A few rows of a panel are packed tap by tap, and then the transform runs along them all at once.
void Filters::Enter(const float* w, Share rows, Share columns, Stack to, float* spare) const {
  const int64_t taps = size * size;
  const int64_t pitch = to.layout->pitch;
  const int64_t stride = kLine * pitch + kLine;
  for (int64_t row = rows.begin; row < rows.end; row += kLine) {
    const int64_t depth = std::min(kLine, rows.end - row);
    for (int64_t column = columns.begin; column < columns.end; column += pitch) {
      const int64_t width = std::min(pitch, columns.end - column);
      for (int64_t tap = 0; tap < taps; ++tap) {
        if (transposed) {
          CopyBlock(w + (row * taps + tap) * channels + column, taps * channels, depth, width,
                    spare + (turned ? taps - 1 - tap : tap) * stride, pitch);
        } else {
          TransposeBlock(w + (column * taps + tap) * channels + row, taps * channels, width, depth,
                         spare + tap * stride, pitch);
        }
      }
      transforms.enter({spare, 0, size * stride, stride},
                       to.From(row - rows.begin, column - columns.begin).Row<float>(),
                       depth * pitch, nullptr);
    }
  }
}

void Filters::Leave(Stack from, Share rows, Share columns, float* dw) const {
  const int64_t pitch = from.layout->pitch;
  for (int64_t f = rows.begin; f < rows.end; ++f) {
    for (int64_t column = columns.begin; column < columns.end; column += pitch) {
      transforms.leave(from.From(f - rows.begin, column - columns.begin).Row<const float>(),
                       {dw, f * size * size * channels + column, size * channels, channels},
                       std::min(pitch, columns.end - column), nullptr);
    }
  }
}

Region Filters::Under(const float* w, Share filters, Share columns) const {
  return {w + filters.begin * size * size * channels + columns.begin, channels,
          filters.size() * size * size, columns.size()};
}

}  // namespace lionet::cpu
