// Which cells of an image each window covers, worked out once so that the loops know
// nothing of axes, strides or padding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lionet/window.h"

namespace lionet::cpu {

// Ties a cell of one map to a cell of the other.
struct Link {
  std::ptrdiff_t offset = 0;  // Of the other cell's first channel, in its image.
  int32_t tap = 0;            // The input cell's row-major place in the window.
  float weight = 0;           // Its part in the window's average.
};

// For each cell of the map that a kernel writes, the cells that it reads, in row-major order.
class WindowLinks {
 public:
  // From each output to its inputs or, if `backward`, from each input to its outputs.
  // Offsets count x's channels on both sides, and the weights are those of `mode`.
  WindowLinks(const Window& window, const Shape& x, const Shape& y, bool backward,
              PoolMode mode = PoolMode::kMax);

  int64_t cells() const { return std::ssize(starts_) - 1; }
  int64_t size() const { return std::ssize(links_); }
  std::span<const Link> Of(int64_t cell) const {
    return {links_.data() + starts_[cell], links_.data() + starts_[cell + 1]};
  }

 private:
  std::vector<size_t> starts_;
  std::vector<Link> links_;
};

}  // namespace lionet::cpu
