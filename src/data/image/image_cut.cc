#include "data/image/image_cut.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "data/schema.h"

namespace lionet {
namespace {

// One of 0 to `most`.
double Pick(RandomStream random, uint64_t draw, double most) {
  return static_cast<double>(random.Bits(draw) % (static_cast<uint64_t>(most) + 1));
}

// The input under the centre of each output.
std::vector<size_t> NearestPixels(Stretch stretch, int inputs, int outputs) {
  std::vector<size_t> pixels(outputs);
  for (int i = 0; i < outputs; ++i) {
    const double centre = stretch.start + (i + 0.5) * stretch.length / outputs;
    pixels[i] = std::clamp(static_cast<int>(centre), 0, inputs - 1);
  }
  return pixels;
}

}  // namespace

ImageCutter::ImageCutter(const StoreProto& store) : store_(store) {
  const Shape shape = RecordShape(store);
  if (shape.size() != 2 && (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3))) {
    throw BadInput("images need a `shape` of [3, height, width] or [1, height, width], not {}",
                   ToString(shape));
  }
  channels_ = shape.size() == 3 ? store.shape(0) : 1;
  height_ = store.shape(store.shape_size() - 2);
  width_ = store.shape(store.shape_size() - 1);
  if (store.stretch() && store.random_crop() && !store.has_resize()) {
    throw BadInput("`stretch` keeps the whole image, so leave out `random_crop`, or add `resize`");
  }
  if (store.has_resize() && store.resize() < std::max(height_, width_)) {
    throw BadInput("`resize: {}` is too small to cut {}x{} from", store.resize(), height_, width_);
  }
}

int ImageCutter::least_side() const {
  constexpr double kLongestSide = 1 << 16;
  const double side = std::max({store_.resize(), height_, width_});
  const double zoom = store_.has_min_crop_area() ? 1 / std::sqrt(store_.min_crop_area()) : 1;
  return static_cast<int>(std::min(side * std::max(2.0, zoom), kLongestSide));
}

// As if the picture were scaled to whole pixels first, and then cut.
ImageCutter::Box ImageCutter::ScaledCrop(Size image, std::optional<RandomStream> random) const {
  if (store_.stretch() && !store_.has_resize()) {
    return {{0, static_cast<double>(image.width)}, {0, static_cast<double>(image.height)}};
  }
  const bool by_width = store_.has_resize()
                            ? image.width <= image.height
                            : int64_t{image.width} * height_ <= int64_t{image.height} * width_;
  const int64_t covered = by_width ? width_ : height_;
  const int64_t scaled_side = store_.has_resize() ? store_.resize() : covered;
  const auto cut = [&](int side, int kept, uint64_t draw) -> Stretch {
    const int64_t scaled = store_.stretch()
                               ? scaled_side
                               : side * scaled_side / (by_width ? image.width : image.height);
    const auto spare = static_cast<double>(scaled - kept);
    const double centre =
        store_.crop_rounds_down() ? std::floor(spare / 2) : std::nearbyint(spare / 2);
    const double start = random && store_.random_crop() ? Pick(*random, draw, spare) : centre;
    const double pixel = side / static_cast<double>(scaled);
    return {start * pixel, kept * pixel};
  };
  return {cut(image.width, width_, 0), cut(image.height, height_, 1)};
}

// The crop of Szegedy et al., "Going Deeper with Convolutions" (2014).
ImageCutter::Box ImageCutter::AreaCrop(Size image, RandomStream random) const {
  constexpr uint64_t kAttempts = 10;
  const double least = store_.min_crop_area();
  for (uint64_t attempt = 0; attempt < kAttempts; ++attempt) {
    const RandomStream draws = random.Fork(attempt);
    const double area = (least + (1 - least) * draws.Uniform(0)) * image.width * image.height;
    const double ratio = std::pow(4.0 / 3, 2.0 * draws.Uniform(1) - 1) * width_ / height_;
    const double width = std::max(1.0, std::round(std::sqrt(area * ratio)));
    const double height = std::max(1.0, std::round(std::sqrt(area / ratio)));
    if (width > image.width || height > image.height) continue;
    return {{Pick(draws, 2, image.width - width), width},
            {Pick(draws, 3, image.height - height), height}};
  }
  return ScaledCrop(image, std::nullopt);
}

ImageCutter::Box ImageCutter::BoxOf(Size image, std::optional<RandomStream> random) const {
  return random && store_.has_min_crop_area() ? AreaCrop(image, random->Fork("area"))
                                              : ScaledCrop(image, random);
}

bool ImageCutter::Flips(std::optional<RandomStream> random) const {
  return random && store_.flip() && random->Fork("flip").Uniform(0) < 0.5F;
}

void ImageCutter::Cut(const Image& image, std::optional<RandomStream> random,
                      std::span<float> values) const {
  const Box box = BoxOf({image.width, image.height}, random);
  Filter across = MakeFilter(box.across, image.width, width_, store_.bicubic());
  if (Flips(random)) std::ranges::reverse(across);
  Resample(image, across, MakeFilter(box.down, image.height, height_, store_.bicubic()), values);
}

// An evaluation keeps most of each picture, and decodes all of it, to find any damage.
void ImageCutter::ReadAndCut(const RandomAccessFile& file, std::optional<RandomStream> random,
                             std::span<float> values) const {
  const WantedPart part = [&](int width, int height) -> ImagePart {
    const Box box = BoxOf({width, height}, random);
    return {Reach(box.across, width, width_, store_.bicubic()),
            Reach(box.down, height, height_, store_.bicubic())};
  };
  Cut(ReadImage(file, channels_, least_side(), random ? part : nullptr), random, values);
}

void ImageCutter::CutMask(const Image& mask, std::optional<RandomStream> random,
                          std::span<int32_t> labels) const {
  const Box box = BoxOf({mask.width, mask.height}, random);
  std::vector<size_t> columns = NearestPixels(box.across, mask.width, width_);
  if (Flips(random)) std::ranges::reverse(columns);
  std::visit(
      [&](const auto& pixels) {
        auto label = labels.begin();
        for (const size_t row : NearestPixels(box.down, mask.height, height_)) {
          for (const size_t column : columns) *label++ = pixels[row * mask.width + column];
        }
      },
      mask.pixels);
}

}  // namespace lionet
