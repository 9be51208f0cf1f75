// The operands of Winograd's convolution, and their ways into and out of the 6 x 6 domain.
#pragma once

#include <cstdint>

#include "backend/cpu/axes.h"
#include "backend/cpu/panel.h"
#include "backend/cpu/team.h"
#include "backend/cpu/winograd_transforms.h"

namespace lionet::cpu {

inline constexpr int64_t kComponents = int64_t{kWinogradTile} * kWinogradTile;

// The layout of 36 matrices of [rows, columns], one a component. Each is cut into panels of
// `pitch` columns, so that it can be any operand of the micro-kernel as it lies.
struct StackLayout {
  StackLayout(int64_t rows, int64_t columns, int64_t widest = SimdTarget().panel_width);

  int64_t floats() const { return kComponents * stride; }

  int64_t pitch;
  int64_t panel_floats;
  int64_t stride;  // From one component to the next.
  Offsets row_offsets;
  Offsets column_offsets;
};

// Such matrices in the scratch.
struct Stack {
  const StackLayout* layout = nullptr;
  float* data = nullptr;

  // What lies below and to the right. `column` is the first of a panel.
  Stack From(int64_t row, int64_t column) const {
    return {layout, data + layout->row_offsets[row] + layout->column_offsets[column]};
  }

  // The first row.
  template <typename T>
  Cells<T> Row() const {
    return {data, 0, kWinogradTile * layout->stride, layout->stride};
  }

  Region Under(int64_t component, int64_t rows, int64_t columns) const {
    return {data + component * layout->stride, layout->panel_floats,
            CeilDiv(columns, layout->pitch), rows * layout->pitch};
  }

  template <typename T>
  Matrix<T> Component(int64_t i) const {
    return {data + i * layout->stride, layout->row_offsets.data(), layout->column_offsets.data()};
  }
};

// In each component, c [rows, width] = a [rows, depth] b [depth, width], plus c if `accumulate`.
// b and c have the same pitch.
struct StackProduct {
  Stack a;
  Stack b;
  Stack c;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t width = 0;
  bool transpose_a = false;
  bool accumulate = false;
  Share components = All(kComponents);  // The others are left alone.
};

// Fetches the regions meanwhile.
void Multiply(const StackProduct& product, const Region& first, const Region& second = {});

// Images cut into tiles, which are numbered through them all.
class TiledMaps {
 public:
  // The tiles are `step` apart and cover `outputs`; the first begins `pad` before the image.
  TiledMaps(const Shape& shape, const Shape& pad, const Shape& outputs, int64_t step,
            TransformPair transforms);

  int64_t tiles() const { return images_ * down_ * across_; }
  int64_t images() const { return images_; }
  int64_t channels() const { return channels_; }

  // Between some channels of some tiles, and a stack's corner. `bias` may be null.
  void Enter(const float* maps, Share tiles, Share channels, Stack to) const;
  void Leave(Stack from, Share tiles, Share channels, const float* bias, float* maps) const;

  // Zeroes the images whose first tiles are among these.
  void Clear(Share tiles, float* maps) const;

  // About the memory that these tiles are the first to touch.
  Region Under(const float* maps, Share tiles) const;

 private:
  template <typename T, typename Body>
  void ForTiles(T* maps, Share tiles, Share channels, Stack stack, const Body& body) const;

  int64_t images_;
  int64_t height_;
  int64_t width_;
  int64_t channels_;
  int64_t top_;
  int64_t left_;
  int64_t step_;
  int64_t down_;
  int64_t across_;
  TransformPair transforms_;
};

// w [F, size, size, C].
struct Filters {
  // What Enter needs.
  int64_t spare_floats() const { return size * size * (kLine * SimdTarget().panel_width + kLine); }

  // Some rows and columns of U [C, F], or of its transpose.
  void Enter(const float* w, Share rows, Share columns, Stack to, float* spare) const;

  // From some rows and columns of dU' [F, C].
  void Leave(Stack from, Share rows, Share columns, float* dw) const;

  Region Under(const float* w, Share filters, Share columns) const;

  int64_t size = 0;
  int64_t channels = 0;
  bool transposed = false;
  bool turned = false;  // Half round; only if also transposed.
  TransformPair transforms;
};

}  // namespace lionet::cpu
