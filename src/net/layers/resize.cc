// x [N, C, H, W] -> y [N, C, height, width]. With `scale`, it also takes 1 or 3 spatial axes.
#include <algorithm>

#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layers/window.h"
#include "net/layout.h"

namespace lionet {
namespace {

ResizeMode ModeOf(const ResizeProto& conf) {
  if (conf.method() == ResizeProto::BILINEAR) {
    return conf.align_corners() ? ResizeMode::kLinearCorners : ResizeMode::kLinear;
  }
  if (conf.align_corners()) throw BadInput("`align_corners` is only for `method: BILINEAR`");
  return conf.method() == ResizeProto::NEAREST ? ResizeMode::kNearest : ResizeMode::kArea;
}

Tensor ResizeImages(LayerContext& layer) {
  const ResizeProto& conf = layer.conf().resize_conf();
  if (conf.has_height() == conf.has_scale() || conf.has_width() == conf.has_scale()) {
    throw BadInput("its `resize_conf` needs either `scale`, or both `height` and `width`");
  }
  const Tensor source = layer.SourceShare(0);
  const Tensor x = conf.has_scale() ? AsAnyImage(source) : AsImage(source, 2);
  Shape sizes;
  for (int axis = 1; axis + 1 < x.value.rank(); ++axis) {
    const float scaled = static_cast<float>(x.value.size(axis)) * conf.scale();
    const int64_t given = axis == 1 ? conf.height() : conf.width();
    sizes.push_back(conf.has_scale() ? static_cast<int64_t>(std::min(scaled, 0x1p40F)) : given);
  }
  constexpr int64_t kLongest = 1 << 20;
  if (std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > kLongest) {
    throw BadInput(
        "its {} would make maps of {} from samples of {}; each size must be from 1 to 1,048,576",
        conf.has_scale() ? "`scale`" : "`height` and `width`", ToString(sizes),
        SampleShape(source));
  }
  return x.With(Resize(x.value, sizes, ModeOf(conf)));
}

const Registration<Layer> kResizeLayer({"kResize"}, {.build = ResizeImages,
                                                     .split = Layer::kByFeature,
                                                     .traits = Always({.flow = Flow::kResamples})});

}  // namespace
}  // namespace lionet
