// Brings what a thread will need next into its cache, while the micro-kernel computes.
//
// A product touches memory in bursts: it packs a block, then multiplies it for a long time. The
// processor's prefetchers cannot see past a burst, so memory and arithmetic would take turns.
#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/team.h"
#include "base/arithmetic.h"

namespace lionet::cpu {

// The floats of a cache line, and of the widest vector.
inline constexpr int64_t kLine = 16;

// A pitch for rows of so many floats: an odd number of lines, so that they do not evict each other.
inline int64_t Spaced(int64_t floats) { return (CeilDiv(floats, kLine) | 1) * kLine; }

// `rows` rows of `columns` floats, `pitch` apart.
struct Region {
  const float* data = nullptr;
  int64_t pitch = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  // One of `parts` about equal parts.
  Region Part(int parts, int index) const {
    const Share part = Cut(rows > 1 ? rows : columns, parts, index);
    return rows > 1 ? Region{data + part.begin * pitch, pitch, part.size(), columns}
                    : Region{data + part.begin, pitch, rows, part.size()};
  }
};

class Lookahead {
 public:
  // `products` is how many multiply-adds there are to hide the fetching behind.
  explicit Lookahead(int64_t products) : share_(1 / static_cast<float>(products)) {}

  // Up to three times. The last to be added is fetched first.
  void Add(const Region& region) {
    if (region.rows <= 0 || region.columns <= 0) return;
    regions_[count_++] = region;
    runs_ += region.rows * CeilDiv(region.columns, kRun);
  }

  // How many runs are due in the time of so many multiply-adds.
  int Pace(int64_t products) const {
    return count_ == 0 ? 0 : static_cast<int>(share_ * static_cast<float>(runs_ * products)) + 1;
  }

  [[gnu::always_inline]] void Fetch(int runs) {
    for (; runs > 0 && count_ > 0; --runs) {
      Region& region = regions_[count_ - 1];
#pragma GCC unroll 4
      for (int i = 0; i < kRun; i += kLine) __builtin_prefetch(region.data + column_ + i, 0, 2);
      column_ += kRun;
      if (column_ < region.columns) continue;
      column_ = 0;
      if (--region.rows == 0) {
        --count_;
      } else {
        region.data += region.pitch;
      }
    }
  }

 private:
  static constexpr int64_t kRun = 4 * kLine;

  std::array<Region, 3> regions_;
  int count_ = 0;
  int64_t column_ = 0;  // In the first row of the last region.
  int64_t runs_ = 0;
  float share_;  // Of the time, that one multiply-add takes.
};

}  // namespace lionet::cpu
