// Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019). Each row of a batch is mixed with the
// row before it, and the first with the last, so a micro-batch needs only one record that it lacks.
#pragma once

#include <cstdint>
#include <span>

#include "base/range.h"
#include "data/augment/planes.h"
#include "lionet/layer.pb.h"
#include "lionet/random.h"

namespace lionet::augment {

// How one batch is mixed.
class Mix {
 public:
  Mix(const LayerProto& input, RandomStream random);

  // How much a row's own labels count. Its partner's count 1 less this.
  float label_share() const { return pastes_ && has_masks_ ? 1 : share_; }

  // `rows` are records end to end, and `before` is the partner of the first.
  void MixValues(std::span<float> rows, std::span<const float> before, int threads) const;
  // The same for labels, which change only if they are masks that CutMix pastes.
  void MixLabels(std::span<int32_t> rows, std::span<const int32_t> before) const;

 private:
  template <typename T>
  void Paste(std::span<T> rows, std::span<const T> before, int threads) const;

  PlaneSize size_;
  bool has_masks_;
  float share_ = 1;  // Of a row's own record.
  bool pastes_ = false;
  Range across_;  // The rectangle that is pasted.
  Range down_;
};

}  // namespace lionet::augment
