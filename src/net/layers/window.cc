#include "net/layers/window.h"

#include "base/fail.h"
#include "net/layout.h"

namespace lionet {

void CheckWindowFits(const Window& window, const Tensor& source, const Tensor& images,
                     bool rounds_up) {
  const Shape sizes(images.value.shape().begin() + 1, images.value.shape().end() - 1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t extent = (window.size[axis] - 1) * window.dilation[axis] + 1;
    const int64_t overhang = rounds_up ? window.stride[axis] - 1 : 0;
    if (extent <= sizes[axis] + 2 * window.pad[axis] + overhang) continue;
    const bool dilated = window.dilation[axis] > 1;
    throw BadInput(
        "its `kernel` of {}{} does not fit the {} maps of its source's samples, {}, with a `pad` "
        "of {}; {}",
        ToString(window.size),
        dilated ? fmt::format(", under `dilation: {}`,", window.dilation[axis]) : "",
        ToString(sizes), SampleShape(source), ToString(window.pad),
        source.value.rank() < images.value.rank()
            ? "lower `kernel` or, if the samples are channels x length, set `dimensions: 1`"
            : "lower `kernel`, raise `pad`, or lower the `stride` of the layers before it");
  }
}

}  // namespace lionet
