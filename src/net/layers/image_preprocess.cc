// x [N, C, H, W] -> scale * a square of `cropsize` from each image, or the whole image if that is
// 0. Training first surrounds each image with `pad` zeros, cuts it at a uniform offset, under
// `mirror` flips it left to right on a fair coin, and with the chance `erase_ratio` zeroes a
// rectangle of it. Evaluation only cuts at the centre.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "lionet/layer.h"
#include "net/layout.h"

namespace lionet {
namespace {

Value Padded(Value x, int axis, int64_t pad) {
  if (pad == 0) return x;
  Shape shape = x.shape();
  shape[axis] = pad;
  const Value zeros = Fill(x.graph(), shape, 0);
  return Concat({zeros, x, zeros}, axis);
}

Tensor Cut(LayerContext& layer, const Tensor& source, bool flips) {
  const RGBImageProto& conf = layer.conf().rgbimage_conf();
  const Shape image = AsImage(source, 2).value.shape();  // N, H, W, C
  const int64_t height = conf.cropsize() > 0 ? conf.cropsize() : image[1];
  const int64_t width = conf.cropsize() > 0 ? conf.cropsize() : image[2];
  const int64_t pad = layer.training() || height > image[1] || width > image[2] ? conf.pad() : 0;
  const int64_t spare_rows = image[1] + 2 * pad - height;
  const int64_t spare_columns = image[2] + 2 * pad - width;
  if (spare_rows < 0 || spare_columns < 0) {
    throw BadInput("`cropsize: {}` is larger than its {}x{} images", conf.cropsize(),
                   image[1] + 2 * pad, image[2] + 2 * pad);
  }
  // A cut is (top, left, flip), each a fraction of the way through its choices.
  const Value choices = Constant(layer.graph(), {3},
                                 {static_cast<float>(spare_rows + 1),
                                  static_cast<float>(spare_columns + 1), flips ? 2.0F : 1.0F});
  const Value middle = Fill(layer.graph(), {image[0], 3}, 0.5F);
  const Value cuts =
      Floor(layer.training() ? layer.Uniform({middle}) * choices : middle * (choices - 1));
  const Value x = Reshape(ChannelsFirst(source).value, {image[0], image[3], image[1], image[2]});
  return {Crop(Padded(Padded(x, 2, pad), 3, pad), cuts, height, width), true};
}

// Zhong et al.'s random erasing: the area is uniform, and so is the logarithm of the sides' ratio.
Value Erase(LayerContext& layer, Value images) {
  constexpr float kLeastArea = 0.02F;
  constexpr float kLongest = 3.3F;
  const RGBImageProto& conf = layer.conf().rgbimage_conf();
  const Tensor each_image{Fill(layer.graph(), {images.size(0), 1, 1, 1}, 0)};
  const auto uniform = [&](float low, float high) {
    return layer.Uniform(each_image) * (high - low) + low;
  };
  const Value side = Sqrt(uniform(std::min(kLeastArea, conf.erase_area()), conf.erase_area()) *
                          static_cast<float>(images.size(1) * images.size(2)));
  const Value stretch = Exp(uniform(-0.5F, 0.5F) * std::log(kLongest));
  // 1 on the rows, or the columns, that the rectangle covers.
  const auto covers = [&](int axis, Value wanted) {
    Shape shape = {1, 1, 1, 1};
    shape[axis] = images.size(axis);
    const auto size = static_cast<float>(images.size(axis));
    const Value length = Min(Floor(wanted + 0.5F), size);
    const Value first = Floor(uniform(0, 1) * (size + 1 - length));
    const Value offset = Count(layer.graph(), shape) - first;
    return Greater(offset, -1) * Greater(length, offset);
  };
  const Value chosen = Greater(conf.erase_ratio(), uniform(0, 1));
  const Value rows = covers(1, side * stretch) * chosen;
  const Value columns = covers(2, side / stretch);
  return Select(rows * columns, 0, images);
}

Tensor ImagePreprocess(LayerContext& layer) {
  const RGBImageProto& conf = layer.conf().rgbimage_conf();
  Tensor x = layer.Source(0);
  const bool flips = conf.mirror() && layer.training();
  if (conf.cropsize() > 0 || flips || (conf.pad() > 0 && layer.training()))
    x = Cut(layer, x, flips);
  if (conf.erase_ratio() > 0 && layer.training()) x = {Erase(layer, AsImage(x, 2).value), true};
  return x.With(x.value * conf.scale());
}

LayerTraits PreprocessTraits(const LayerProto& layer) {
  const RGBImageProto& conf = layer.rgbimage_conf();
  return {.flow = conf.cropsize() > 0 ? Flow::kResamples : Flow::kCopies,
          .factor = conf.scale(),
          .moves_at_random = conf.mirror() || conf.pad() > 0,
          .crops_at_random = conf.cropsize() > 0};
}

const Registration<Layer> kImagePreprocessLayer({"kImagePreprocess"}, {.build = ImagePreprocess,
                                                                       .traits = PreprocessTraits});

}  // namespace
}  // namespace lionet
