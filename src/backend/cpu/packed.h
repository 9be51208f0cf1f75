// The right-hand operand of a product, cut into the panels of columns that the micro-kernel reads.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/numbers.h"
#include "backend/cpu/panel.h"

namespace lionet::cpu {

struct Panel {
  int64_t column = 0;
  int64_t width = 0;
  int64_t pitch = 0;  // The width in whole vectors.
  int64_t start = 0;  // The sum of the pitches before it.

  int64_t end() const { return start + pitch; }
};

// Cuts `columns` into panels as even and as wide as may be, none across a multiple of `run`.
std::vector<Panel> CutPanels(int64_t columns, int64_t run);

// Panels that all have the same pitch, however narrow the last is.
std::vector<Panel> EqualPanels(int64_t columns, int64_t pitch);

// b [depth, columns], or some adjacent panels of it, laid out one panel after another.
struct Packed {
  std::span<const Panel> panels;
  int64_t depth = 0;
  float* data = nullptr;
  bool pairs = false;  // It holds the words of multiplier.h, and the depth counts those.

  float* Of(const Panel& panel) const { return data + (panel.start - panels[0].start) * depth; }

  // From the whole b, stored as [depth, columns] with rows `pitch` apart, or as its transpose.
  void Pack(const Panel& panel, Numbers b, int64_t pitch, bool transposed) const;
  void Pack(Numbers b, int64_t pitch, bool transposed) const {
    for (const Panel& panel : panels) Pack(panel, b, pitch, transposed);
  }
};

// On this thread, the columns of c that b holds = a [rows, depth] b, plus c itself or else plus
// `bias`, which may be null.
void Multiply(Matrix<const float> a, int64_t rows, const Packed& b, Matrix<float> c,
              bool accumulate, const float* bias = nullptr, Lookahead* ahead = nullptr);

}  // namespace lionet::cpu
