#include "data/image/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "data/image/decoders.h"

namespace lionet {
namespace {

template <typename Sample>
using Sum = std::conditional_t<sizeof(Sample) == 1, int32_t, int64_t>;

template <typename Sample>
Sample ToSample(Sum<Sample> sum) {
  return static_cast<Sample>(std::clamp<Sum<Sample>>(sum >> kTapFractionBits, 0, kWhite<Sample>));
}

// A triangle, or Keys's cubic with a = -1/2.
double KernelWeight(double distance, bool cubic) {
  const double x = std::abs(distance);
  if (!cubic) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// Where the kernel of one output lies. In shrinking it widens with the scale, so that every input
// pixel counts.
struct Support {
  double centre;
  double widening;
  Range inputs;
};

Support SupportOf(int output, Stretch stretch, int inputs, int outputs, bool cubic) {
  const double scale = stretch.length / outputs;
  const double widening = std::max(1.0, scale);
  const double reach = (cubic ? 2 : 1) * widening;
  const double centre = stretch.start + (output + 0.5) * scale;
  const int first = std::clamp(static_cast<int>(std::lround(centre - reach)), 0, inputs - 1);
  const int end = std::clamp(static_cast<int>(std::lround(centre + reach)), first + 1, inputs);
  return {centre, widening, {first, end}};
}

// One row [inputs, channels] -> [channels, outputs].
template <size_t kChannels, typename Sample>
void FilterRow(const Sample* row, const Filter& filter, Sample* out) {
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
      out[c * filter.size() + x] = ToSample<Sample>(sums[c] + kHalfTap);
  }
}

template <typename Sample>
void ResampleAny(const Image& image, const std::vector<Sample>& pixels, const Filter& across,
                 const Filter& down, std::span<float> values) {
  // Of the samples, for each of the 255 of the values.
  constexpr float kStep = kWhite<Sample> / 255.0F;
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
    std::ranges::fill(row_sums, kHalfTap);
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

}  // namespace

Filter MakeFilter(Stretch stretch, int inputs, int outputs, bool cubic) {
  Filter filter;
  filter.reserve(outputs);
  std::vector<double> weights;
  for (int i = 0; i < outputs; ++i) {
    const Support support = SupportOf(i, stretch, inputs, outputs, cubic);
    weights.clear();
    double total = 0;
    for (int64_t x = support.inputs.first; x < support.inputs.end; ++x) {
      const double distance = static_cast<double>(x) + 0.5 - support.centre;
      total += weights.emplace_back(KernelWeight(distance / support.widening, cubic));
    }
    Taps& taps = filter.emplace_back(Taps{static_cast<size_t>(support.inputs.first), {}});
    taps.weights.reserve(weights.size());
    for (const double weight : weights) {
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * 2 * kHalfTap)));
    }
  }
  return filter;
}

Range Reach(Stretch stretch, int inputs, int outputs, bool cubic) {
  return {SupportOf(0, stretch, inputs, outputs, cubic).inputs.first,
          SupportOf(outputs - 1, stretch, inputs, outputs, cubic).inputs.end};
}

void Resample(const Image& image, const Filter& across, const Filter& down,
              std::span<float> values) {
  const auto* bytes = std::get_if<std::vector<uint8_t>>(&image.pixels);
  if (bytes != nullptr && image.channels == 3) {
    return ResampleRgb(bytes->data(), image.width, across, down, values.data());
  }
  std::visit([&](const auto& pixels) { ResampleAny(image, pixels, across, down, values); },
             image.pixels);
}

}  // namespace lionet
