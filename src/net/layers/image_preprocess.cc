// x [N, C, H, W] -> scale * a square of `cropsize` from each image, or the whole image if that is
// 0. Training cuts each image at a uniform offset and, under `mirror`, flips it left to right on a
// fair coin. Evaluation cuts at the centre and never flips.
#include "base/fail.h"
#include "lionet/layer.h"

namespace lionet {
namespace {

Tensor ImagePreprocess(LayerContext& layer) {
  const RGBImageProto& conf = layer.conf().rgbimage_conf();
  const Tensor source = layer.Source(0);
  const bool flips = conf.mirror() && layer.training();
  if (conf.cropsize() == 0 && !flips) return source.With(source.value * conf.scale());

  const Shape image = AsImage(source).value.shape();  // N, H, W, C
  const int64_t height = conf.cropsize() > 0 ? conf.cropsize() : image[1];
  const int64_t width = conf.cropsize() > 0 ? conf.cropsize() : image[2];
  if (height > image[1] || width > image[2]) {
    throw BadInput("`cropsize: {}` is larger than its {}x{} images", conf.cropsize(), image[1],
                   image[2]);
  }
  // A cut is (top, left, flip), each a fraction of the way through its choices.
  const Value choices = Constant(layer.graph(), {3},
                                 {static_cast<float>(image[1] - height + 1),
                                  static_cast<float>(image[2] - width + 1), flips ? 2.0F : 1.0F});
  const Value middle = Fill(layer.graph(), {image[0], 3}, 0.5F);
  const Value cuts =
      Floor(layer.training() ? layer.Uniform({middle}) * choices : middle * (choices - 1));
  const Value x = Reshape(ChannelsFirst(source).value, {image[0], image[3], image[1], image[2]});
  return {Crop(x, cuts, height, width) * conf.scale(), true};
}

const Registration<Layer> kImagePreprocessLayer({"kImagePreprocess"}, {ImagePreprocess});

}  // namespace
}  // namespace lionet
