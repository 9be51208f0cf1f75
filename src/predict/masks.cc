#include "predict/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "data/file_kind.h"
#include "data/image/image_set.h"
#include "data/image/mask_classes.h"
#include "data/image/png_writer.h"
#include "store/file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// A pixel of the image, between two of the answer's along one axis.
struct Between {
  int64_t before;
  int64_t after;
  float share;  // Of the one after.
};

// Nothing for a pixel outside the `cut`, which the net has not seen.
std::vector<std::optional<Between>> Places(int pixels, Stretch cut, int64_t answers) {
  std::vector<std::optional<Between>> places(static_cast<size_t>(pixels));
  for (int i = 0; i < pixels; ++i) {
    const double along = (i + 0.5 - cut.start) / cut.length;
    if (along < 0 || along > 1) continue;
    const auto last = static_cast<double>(answers - 1);
    const double place = std::clamp(along * (last + 1) - 0.5, 0.0, last);
    places[i] = {static_cast<int64_t>(place), static_cast<int64_t>(std::ceil(place)),
                 static_cast<float>(place - std::floor(place))};
  }
  return places;
}

// The probabilities are scaled, and never the classes, so no pixel gets a class between two others.
Image Likeliest(const Prediction& one, int width, int height, const ImageCutter::Box& cut) {
  const int64_t classes = one.shape[0];
  const auto rows = Places(height, cut.down, one.shape[1]);
  const auto columns = Places(width, cut.across, one.shape[2]);
  std::vector<uint16_t> labels;
  std::vector<float> chances(static_cast<size_t>(classes));
  for (const std::optional<Between>& y : rows) {
    for (const std::optional<Between>& x : columns) {
      if (!x || !y) {
        labels.push_back(kIgnoredPixel);
        continue;
      }
      for (int64_t label = 0; label < classes; ++label) {
        const auto in_row = [&](int64_t row) {
          const float* values = &one.values[(label * one.shape[1] + row) * one.shape[2]];
          return std::lerp(values[x->before], values[x->after], x->share);
        };
        chances[label] = std::lerp(in_row(y->before), in_row(y->after), y->share);
      }
      const auto best = std::ranges::max_element(chances) - chances.begin();
      labels.push_back(static_cast<uint16_t>(classes == 1 ? chances[0] > 0.5F : best));
    }
  }
  return {width, height, 1, std::move(labels)};
}

}  // namespace

MaskWriter::MaskWriter(fs::path output, fs::path input, bool reads_images, const StoreProto& store,
                       DataFactsProto facts)
    : output_(std::move(output)),
      input_(std::move(input)),
      reads_images_(reads_images),
      store_(CutSettings(store)),
      facts_(std::move(facts)) {}

// An image's place within its folder, so that masks pair with images by name.
fs::path MaskWriter::PathOf(const Prediction& one) const {
  if (Ending(output_) == ".png") {
    if (one.count == 1) return output_;
    throw BadInput("--output: there are {} masks to write, so name a folder", one.count);
  }
  if (!reads_images_) {
    return output_ / fmt::format("{:0{}}.png", one.index + 1, std::to_string(one.count).size());
  }
  fs::path name = fs::path(one.source).filename();
  if (std::error_code absent; fs::is_directory(input_, absent)) {
    name = fs::path(one.source).lexically_relative(input_);
  }
  return output_ / name.replace_extension(".png");
}

void MaskWriter::Write(const Prediction& one) {
  const fs::path path = PathOf(one);
  if (const auto [first, is_new] = sources_.emplace(path, one.source);
      !is_new && first->second != one.source) {
    throw BadInput("{} and {} would both have the mask {}; rename one", first->second, one.source,
                   path.string());
  }
  if (IsThere(path) && !IsOwnPng(path)) {
    throw BadInput("cannot write {}: it is no earlier prediction; name another folder",
                   path.string());
  }
  // Masks that were targets of an input of their own are black and white, or numbered.
  for (int label = facts_.mask_class_size(); label < std::max<int64_t>(one.shape[0], 2); ++label) {
    facts_.add_mask_class()->set_value(one.shape[0] == 1 ? 255 * label : label);
  }
  auto width = static_cast<int>(one.shape[2]);
  auto height = static_cast<int>(one.shape[1]);
  ImageCutter::Box cut = {{0, static_cast<double>(width)}, {0, static_cast<double>(height)}};
  if (reads_images_) {
    const Image image = ReadImage(RandomAccessFile(one.source), 1, std::numeric_limits<int>::max());
    width = image.width;
    height = image.height;
    cut = ImageCutter(store_).CentralBox(width, height);
  }
  if (path.has_parent_path()) CreateFolder(path.parent_path());
  ReplaceFile(path, {EncodeMask(Likeliest(one, width, height, cut), facts_)});
}

}  // namespace lionet
