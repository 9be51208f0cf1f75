#include "data/image/image_cut.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <vector>

#include "base/fail.h"
#include "data/image/decoders.h"
#include "data/schema.h"

namespace lionet {
namespace {

// Sums are in fixed point, so that every host gets the same pixels. 22 bits leave room for a byte,
// a sign and the cubic's overshoot in 32; deeper samples are summed in 64.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

template <typename Sample>
using Sum = std::conditional_t<sizeof(Sample) == 1, int32_t, int64_t>;

template <typename Sample>
Sample ToSample(Sum<Sample> sum) {
  return static_cast<Sample>(std::clamp<Sum<Sample>>(sum >> kFractionBits, 0, kWhite<Sample>));
}

// A triangle, or Keys's cubic with a = -1/2.
double Kernel(double distance, bool cubic) {
  const double x = std::abs(distance);
  if (!cubic) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// One output pixel, as a weighted sum of the inputs from `first` on.
struct Taps {
  size_t first;
  std::vector<int32_t> weights;
};

// In shrinking, the kernel widens with the scale, so that every input pixel counts.
std::vector<Taps> Filter(double start, double length, int inputs, int outputs, bool cubic) {
  const double scale = length / outputs;
  const double widening = std::max(1.0, scale);
  const double reach = (cubic ? 2 : 1) * widening;
  std::vector<Taps> filter;
  std::vector<double> weights;
  for (int i = 0; i < outputs; ++i) {
    const double centre = start + (i + 0.5) * scale;
    const int first = std::clamp(static_cast<int>(std::lround(centre - reach)), 0, inputs - 1);
    const int end = std::clamp(static_cast<int>(std::lround(centre + reach)), first + 1, inputs);
    weights.clear();
    double total = 0;
    for (int x = first; x < end; ++x) {
      total += weights.emplace_back(Kernel((x + 0.5 - centre) / widening, cubic));
    }
    Taps& taps = filter.emplace_back(Taps{static_cast<size_t>(first), {}});
    taps.weights.reserve(weights.size());
    for (const double weight : weights) {
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * 2 * kHalf)));
    }
  }
  return filter;
}

// One row [inputs, channels] -> [channels, outputs].
template <size_t kChannels, typename Sample>
void FilterRow(const Sample* row, const std::vector<Taps>& filter, Sample* out) {
  for (size_t x = 0; x < filter.size(); ++x) {
    std::array<Sum<Sample>, kChannels> sums{};
    const Sample* pixel = row + filter[x].first * kChannels;
    for (const Sum<Sample> weight : filter[x].weights) {
#pragma GCC unroll 3
      for (size_t c = 0; c < kChannels; ++c) sums[c] += weight * pixel[c];
      pixel += kChannels;
    }
#pragma GCC unroll 3
    for (size_t c = 0; c < kChannels; ++c)
      out[c * filter.size() + x] = ToSample<Sample>(sums[c] + kHalf);
  }
}

template <typename Sample>
void Resample(const Image& image, const std::vector<Sample>& pixels,
              const std::vector<Taps>& across, const std::vector<Taps>& down,
              std::span<float> values) {
  constexpr float kStep =
      kWhite<Sample> / 255.0F;  // Of the samples, for each of the 255 of the values.
  const size_t width = across.size();
  const auto channels = static_cast<size_t>(image.channels);
  const size_t top = down.front().first;
  const size_t bottom = down.back().first + down.back().weights.size();
  std::vector<Sample> narrowed((bottom - top) * channels * width);
  for (size_t y = top; y < bottom; ++y) {
    (channels == 3 ? FilterRow<3, Sample>
                   : FilterRow<1, Sample>)(&pixels[y * image.width * channels], across,
                                           &narrowed[(y - top) * channels * width]);
  }
  std::vector<Sum<Sample>> row_sums(channels * width);
  Sum<Sample>* sums = row_sums.data();
  for (size_t y = 0; y < down.size(); ++y) {
    std::ranges::fill(row_sums, kHalf);
    const Sample* row = &narrowed[(down[y].first - top) * channels * width];
    for (const Sum<Sample> weight : down[y].weights) {
#pragma omp simd
      for (size_t i = 0; i < channels * width; ++i) sums[i] += weight * row[i];
      row += channels * width;
    }
    for (size_t c = 0; c < channels; ++c) {
      float* out = &values[(c * down.size() + y) * width];
#pragma omp simd
      for (size_t x = 0; x < width; ++x) out[x] = ToSample<Sample>(sums[c * width + x]) / kStep;
    }
  }
}

// One of 0 to `most`.
double Pick(RandomStream random, uint64_t draw, double most) {
  return static_cast<double>(random.Bits(draw) % (static_cast<uint64_t>(most) + 1));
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
ImageCutter::Box ImageCutter::ScaledCrop(const Image& image,
                                         std::optional<RandomStream> random) const {
  if (store_.stretch() && !store_.has_resize()) {
    return {{0, static_cast<double>(image.width)}, {0, static_cast<double>(image.height)}};
  }
  const bool by_width = store_.has_resize()
                            ? image.width <= image.height
                            : int64_t{image.width} * height_ <= int64_t{image.height} * width_;
  const int64_t covered = by_width ? width_ : height_;
  const int64_t scaled_side = store_.has_resize() ? store_.resize() : covered;
  const auto cut = [&](int side, int kept, uint64_t draw) -> Stretch {
    const int64_t scaled = store_.stretch() ? scaled_side : side * scaled_side / (by_width ? image.width : image.height);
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
ImageCutter::Box ImageCutter::AreaCrop(const Image& image, RandomStream random) const {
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

void ImageCutter::Cut(const Image& image, std::optional<RandomStream> random,
                      std::span<float> values) const {
  const Box box = random && store_.has_min_crop_area() ? AreaCrop(image, random->Fork("area"))
 : ScaledCrop(image, random);
  const bool cubic = store_.bicubic();
  std::vector<Taps> across =
      Filter(box.across.start, box.across.length, image.width, width_, cubic);
  if (random && store_.flip() && random->Fork("flip").Uniform(0) < 0.5F) {
    std::ranges::reverse(across);
  }
  const std::vector<Taps> down =
      Filter(box.down.start, box.down.length, image.height, height_, cubic);
  std::visit([&](const auto& pixels) { Resample(image, pixels, across, down, values); },
             image.pixels);
}

}  // namespace lionet
