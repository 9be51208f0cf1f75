#include "backend/cpu/packed.h"

#include <algorithm>

#include "backend/cpu/blocks.h"
#include "backend/cpu/team.h"
#include "base/arithmetic.h"

namespace lionet::cpu {
namespace {

// This many rows of a, a multiple of every tile's, meet all the panels while they are in cache.
constexpr int64_t kRowBlock = 96;
// This much of a panel stays in L2 while the rows pass.
constexpr int64_t kDepthBlock = 1024;

}  // namespace

std::vector<Panel> CutPanels(int64_t columns, int64_t run) {
  const Target target = SimdTarget();
  const auto panels_a_run = static_cast<int>(CeilDiv(run, target.panel_width));
  std::vector<Panel> panels;
  for (int64_t first = 0; first < columns; first += run) {
    for (int i = 0; i < panels_a_run; ++i) {
      const Share vectors = Cut(CeilDiv(run, target.lanes), panels_a_run, i);
      const int64_t column = vectors.begin * target.lanes;
      const int64_t pitch = vectors.size() * target.lanes;
      panels.push_back({first + column, std::min(pitch, run - column), pitch,
                        panels.empty() ? 0 : panels.back().end()});
    }
  }
  return panels;
}

std::vector<Panel> EqualPanels(int64_t columns, int64_t pitch) {
  std::vector<Panel> panels;
  for (int64_t column = 0; column < columns; column += pitch) {
    panels.push_back({column, std::min(pitch, columns - column), pitch, column});
  }
  return panels;
}

void Packed::Pack(const Panel& panel, Numbers b, int64_t pitch, bool transposed) const {
  if (transposed) {
    TransposeBlock(b + panel.column * pitch, pitch, panel.width, depth, Of(panel), panel.pitch);
  } else {
    CopyBlock(b + panel.column, pitch, depth, panel.width, Of(panel), panel.pitch);
  }
}

void Multiply(Matrix<const float> a, int64_t rows, const Packed& b, Matrix<float> c,
              bool accumulate, const float* bias, Lookahead* ahead) {
  for (int64_t row = 0; row < rows; row += kRowBlock) {
    for (int64_t k = 0; k < b.depth; k += kDepthBlock) {
      const bool adds = accumulate || k > 0;
      for (const Panel& panel : b.panels) {
        MultiplyPanel({.a = a.From(row, k),
                       .b = b.Of(panel) + k * panel.pitch,
                       .b_pitch = panel.pitch,
                       .c = c.From(row, panel.column),
                       .rows = std::min(kRowBlock, rows - row),
                       .depth = std::min(kDepthBlock, b.depth - k),
                       .width = panel.width,
                       .accumulate = adds,
                       .bias = adds || bias == nullptr ? nullptr : bias + panel.column,
                       .ahead = ahead,
                       .pairs = b.pairs});
      }
    }
  }
}

}  // namespace lionet::cpu
