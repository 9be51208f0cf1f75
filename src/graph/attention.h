// The sizes of an Attention or an AttentionGrad, and the offsets and strides by which its kernels
// read and write its tensors.
#pragma once

#include <optional>
#include <vector>

#include "graph/op.h"

namespace lionet {

// The settings of an attention or of its gradient; null for any other op.
inline const op::Attention* AttentionOf(const Op& op) {
  if (const auto* grad = std::get_if<op::AttentionGrad>(&op)) return &grad->attention;
  return std::get_if<op::Attention>(&op);
}

struct AttentionLayout {
  // Where one of q, k, v and y lies, in elements. Its gradient has the same start and strides.
  struct Part {
    int input = 0;     // For y, the AttentionGrad's input.
    int gradient = 0;  // The AttentionGrad's output; for y, its input dy.
    int64_t heads = 0;
    int64_t steps = 0;
    int64_t start = 0;
    int64_t sequence_stride = 0;
    int64_t step_stride = 0;
    int64_t head_stride = 0;

    int64_t At(int64_t sequence, int64_t step, int64_t head) const {
      return start + sequence * sequence_stride + step * step_stride + head * head_stride;
    }
  };

  // `op` is an Attention or an AttentionGrad, whose q, k and v have four axes.
  AttentionLayout(const Op& op, const std::vector<TensorType>& inputs);

  // How many heads of q share a head of k and v.
  int64_t group() const { return q.heads / k.heads; }

  op::Attention settings;
  int64_t sequences = 0;  // N
  int64_t depth = 0;      // D
  Part q, k, v, y;
  // The positions of the optional inputs.
  std::optional<int> lengths, segments, offset, mask, counter;
  int input_count = 0;
};

}  // namespace lionet
