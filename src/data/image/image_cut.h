// From a picture of any size to a record: which part is cut out, and how it is scaled.
#pragma once

#include <optional>
#include <span>

#include "data/image/image.h"
#include "lionet/input.pb.h"
#include "lionet/random.h"

namespace lionet {

class ImageCutter {
 public:
  // Throws if the settings' shape is not an image's, or they contradict each other.
  explicit ImageCutter(const StoreProto& store);

  int channels() const { return channels_; }
  // A picture loses nothing that shows if it is decoded with sides as short as this.
  int least_side() const;

  // Fills [channels, height, width] with numbers from 0 to 255, which are whole for an image of 8
  // bits. Only training has `random`.
  void Cut(const Image& image, std::optional<RandomStream> random, std::span<float> values) const;

 private:
  // A run of the picture's columns or rows, in pixels.
  struct Stretch {
    double start;
    double length;
  };
  struct Box {
    Stretch across;
    Stretch down;
  };

  Box ScaledCrop(const Image& image, std::optional<RandomStream> random) const;
  Box AreaCrop(const Image& image, RandomStream random) const;

  const StoreProto& store_;
  int channels_;
  int height_;
  int width_;
};

}  // namespace lionet
