// The window that a convolution's or a pooling's settings describe.
#pragma once

#include "lionet/window.h"

namespace lionet {

// A `kernel`, `pad` or `stride` that is set wins over its pair for y and x.
template <typename Conf>
Window WindowOf(const Conf& conf, int64_t dilation) {
  const auto pair = [](bool both_set, int64_t both, int64_t y, int64_t x) {
    return both_set ? Shape{both, both} : Shape{y, x};
  };
  const Shape pad = pair(conf.has_pad(), conf.pad(), conf.pad_y(), conf.pad_x());
  return {.size = pair(conf.has_kernel(), conf.kernel(), conf.kernel_y(), conf.kernel_x()),
          .stride = pair(conf.has_stride(), conf.stride(), conf.stride_y(), conf.stride_x()),
          .pad = pad,
          .pad_end = pad,
          .dilation = {dilation, dilation}};
}

}  // namespace lionet
