// The one micro-kernel under every product and convolution.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/cpu/lookahead.h"

namespace lionet::cpu {

// A multiply-add costs about this fraction of moving a float.
inline constexpr int64_t kProductsAFloat = 8;

// The instruction set that was chosen for this processor.
struct Target {
  std::string name;
  int64_t lanes = 1;         // The floats of a vector.
  int64_t panel_width = 1;   // The most columns that MultiplyPanel takes.
  int64_t cache_floats = 0;  // What a core's L2 holds. Only speed may depend on it, never bits.
};
Target SimdTarget();

// A matrix whose element (i, j) is data[rows[i] + columns[j]]. That covers a dense matrix, its
// transpose, and the patches of an image (a row a position, a column a tap and channel), so none of
// them is ever copied.
template <typename T>
struct Matrix {
  T* data = nullptr;
  const std::ptrdiff_t* rows = nullptr;
  const std::ptrdiff_t* columns = nullptr;

  // What lies below and to the right of element (row, column).
  Matrix From(int64_t row, int64_t column) const { return {data, rows + row, columns + column}; }
  Matrix Transposed() const { return {data, columns, rows}; }
};

// c [rows, width] = a [rows, depth] b [depth, width], plus c itself or else plus a bias.
struct PanelProduct {
  Matrix<const float> a;
  const float* b = nullptr;  // Each row is read in whole vectors.
  int64_t b_pitch = 0;
  Matrix<float> c;  // Its columns are adjacent. If it accumulates, its rows may overlap.
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t width = 0;
  bool accumulate = false;
  const float* bias = nullptr;  // [width], or null.
  Lookahead* ahead = nullptr;   // Or null.
  bool pairs = false;           // a and b are the words of Multiplier::kPairs.
};

// Each element's products are added in order of depth, whatever the rows and the width.
void MultiplyPanel(const PanelProduct& product);

}  // namespace lionet::cpu
