// A matrix that is never written out, whose rows are put together from runs of a tensor. That is
// the patches of some images, with a row for each position and a column for each tap and channel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/cpu/numbers.h"
#include "backend/cpu/team.h"

namespace lionet::cpu {

// It describes the rows of one image. Those of the others follow, each `image_size` further on.
class Patches {
 public:
  // In the place of an offset: the numbers are 0.
  static constexpr int64_t kPadding = -1;

  // `offsets` has, for each row and then for each of its `taps`, where `channels` numbers start.
  Patches(const std::vector<int64_t>& offsets, int64_t taps, int64_t channels, int64_t image_size);

  // Copies a block of the matrix to `to`, whose rows are `pitch` apart.
  void Gather(Numbers images, Share rows, Share columns, Numbers to, int64_t pitch) const;

  // Where a row starts, if it is a single run.
  int64_t Start(int64_t row) const { return row / rows_ * image_size_ + runs_[row % rows_].offset; }

  // Taps that lie side by side are one run.
  struct Run {
    int64_t offset = 0;
    int64_t length = 0;
  };

 private:
  int64_t rows_;
  int64_t image_size_;
  std::vector<size_t> firsts_;  // Each row's first run.
  std::vector<Run> runs_;
};

}  // namespace lionet::cpu
