// The images and the window that a convolution's or a pooling's settings describe.
#pragma once

#include "lionet/layer.h"
#include "lionet/window.h"

namespace lionet {

// With as many spatial axes as its shape shows.
inline Tensor AsAnyImage(const Tensor& x) {
  return x.value.rank() == 5 ? AsImage(x, 3) : AsImage(x);
}

template <typename Conf>
Tensor ImagesFor(const Conf& conf, const Tensor& x) {
  return conf.has_dimensions() ? AsImage(x, conf.dimensions()) : AsAnyImage(x);
}

// Over the spatial axes of `images`: x, or y and x, or z, y and x. A `kernel`, `pad` or `stride`
// that is set wins over the settings for each axis.
template <typename Conf>
Window WindowOf(const Conf& conf, const Tensor& images, int64_t dilation) {
  const int axes = images.value.rank() - 2;
  const auto each = [axes](bool all_set, int64_t all, const Shape& zyx) {
    return all_set ? Shape(axes, all) : Shape(zyx.end() - axes, zyx.end());
  };
  const Shape pad = each(conf.has_pad(), conf.pad(), {conf.pad_z(), conf.pad_y(), conf.pad_x()});
  return {.size = each(conf.has_kernel(), conf.kernel(),
                       {conf.kernel_z(), conf.kernel_y(), conf.kernel_x()}),
          .stride = each(conf.has_stride(), conf.stride(),
                         {conf.stride_z(), conf.stride_y(), conf.stride_x()}),
          .pad = pad,
          .pad_end = pad,
          .dilation = Shape(axes, dilation)};
}

// Throws, in the words of the job's settings, unless the window fits the padded images. Where
// outputs are rounded up, it may overhang them by less than a stride.
void CheckWindowFits(const Window& window, const Tensor& source, const Tensor& images,
                     bool rounds_up = false);

}  // namespace lionet
