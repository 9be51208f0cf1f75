#include "backend/cpu/patches.h"

#include "backend/cpu/targets.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/patches.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lionet::cpu::HWY_NAMESPACE {

// `to` is narrow only if the image is.
void GatherRow(Numbers image, const Patches::Run* run, Share columns, Numbers to) {
  for (int64_t column = 0; column < columns.end; column += run->length, ++run) {
    const int64_t begin = std::max(column, columns.begin);
    const int64_t count = std::min(column + run->length, columns.end) - begin;
    if (count <= 0) continue;
    const Numbers target = to + (begin - columns.begin);
    if (run->offset == Patches::kPadding) {
      std::memset(target.data(), 0, target.Bytes(count));
      continue;
    }
    const Numbers source = image + (run->offset + begin - column);
    if (target.narrow()) {
      CopyHalves(source.halves(), count, target.halves());
      continue;
    }
    source.Visit([count, floats = target.floats()](const auto* from) HWY_ATTR {
      ForVectors(count,
                 [=](int64_t i, int64_t n) HWY_ATTR { Store(Load(from + i, n), floats + i, n); });
    });
  }
}

}  // namespace lionet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lionet::cpu {

HWY_EXPORT(GatherRow);

Patches::Patches(const std::vector<int64_t>& offsets, int64_t taps, int64_t channels,
                 int64_t image_size)
    : rows_(std::ssize(offsets) / taps), image_size_(image_size) {
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    const bool begins_row = i % taps == 0;
    if (begins_row) firsts_.push_back(runs_.size());
    if (!begins_row &&
        offsets[i] == (offsets[i - 1] == kPadding ? kPadding : offsets[i - 1] + channels)) {
      runs_.back().length += channels;
    } else {
      runs_.push_back({offsets[i], channels});
    }
  }
}

void Patches::Gather(Numbers images, Share rows, Share columns, Numbers to, int64_t pitch) const {
  const auto gather_row = HWY_DYNAMIC_DISPATCH(GatherRow);
  Numbers image = images + rows.begin / rows_ * image_size_;
  for (int64_t i = 0, row = rows.begin % rows_; i < rows.size(); ++i, ++row) {
    if (row == rows_) {
      row = 0;
      image += image_size_;
    }
    gather_row(image, &runs_[firsts_[row]], columns, to + i * pitch);
  }
}

}  // namespace lionet::cpu
#endif
