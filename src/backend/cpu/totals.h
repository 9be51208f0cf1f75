// The sums of a Map.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/blocks.h"
#include "backend/cpu/lookahead.h"
#include "backend/cpu/map_loops.h"
#include "graph/op.h"

namespace lionet::cpu {

// The tiles are cut into parts. For each sum, a part has a line of floats whose element i belongs
// to column i % columns, and adds each tile to it whole, from the column that the tile starts in.
// At the end the parts are added in order, and the line is folded. All of that follows from the
// counts of rows and columns, so a sum has the same bits whichever Map it is part of.
class Totals {
 public:
  explicit Totals(const op::Map& map)
      : sums_(map.sums),
        columns_(map.columns),
        line_(RoundUp(columns_ + kTile, kLine)),
        parts_(static_cast<int>(
            std::clamp<int64_t>(ElementCount(map.shape) / (kLeastLines * line_), 1, kMostParts))) {}

  int sums() const { return sums_; }
  int parts() const { return parts_; }
  int64_t floats() const { return int64_t{parts_} * sums_ * line_; }

  void Clear(float* scratch, int part) const {
    std::fill_n(Line(scratch, part, 0), sums_ * line_, 0.0F);
  }

  // Where the tile from element `start` on is added.
  float* Place(float* scratch, int part, int sum, int64_t start) const {
    return Line(scratch, part, sum) + start % columns_;
  }

  // The first part's lines get the others'.
  void AddParts(float* scratch, Team team) const {
    if (sums_ == 0) return;
    team.For(sums_ * line_ / kLine, Team::kFarCost * parts_ * kLine, [&](Share share) {
      for (int part = 1; part < parts_; ++part) {
        AddTo(Line(scratch, part, 0) + share.begin * kLine, share.size() * kLine,
              scratch + share.begin * kLine);
      }
    });
  }

  // After that. The line is folded in halves, as few columns leave it many rows.
  void Finish(float* scratch, int sum, float* output) const {
    float* line = Line(scratch, 0, sum);
    for (int64_t length = line_; length > columns_;) {
      const int64_t half = RoundUp(CeilDiv(length, 2), columns_);
      AddTo(line + half, length - half, line);
      length = half;
    }
    std::copy_n(line, columns_, output);
  }

 private:
  static constexpr int64_t kLeastLines = 16;
  static constexpr int64_t kMostParts = 128;

  float* Line(float* scratch, int64_t part, int sum) const {
    return scratch + (part * sums_ + sum) * line_;
  }

  int sums_;
  int64_t columns_;
  int64_t line_;
  int parts_;
};

}  // namespace lionet::cpu
