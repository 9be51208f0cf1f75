// From a picture of any size to a record: which part is cut out, and how it is scaled.
#pragma once

#include <optional>
#include <span>

#include "data/image/image.h"
#include "data/image/resample.h"
#include "lionet/input.pb.h"
#include "lionet/random.h"

namespace lionet {

class ImageCutter {
 public:
  struct Box {
    Stretch across;
    Stretch down;
  };

  // Throws if the settings' shape is not an image's, or they contradict each other.
  explicit ImageCutter(const StoreProto& store);

  int channels() const { return channels_; }
  // A picture loses nothing that shows if it is decoded with sides as short as this.
  int least_side() const;

  // The part of a picture of this size that is cut outside training.
  Box CentralBox(int width, int height) const { return BoxOf({width, height}, std::nullopt); }

  // Fills [channels, height, width] with numbers from 0 to 255, which are whole for an image of 8
  // bits. Only training has `random`.
  void Cut(const Image& image, std::optional<RandomStream> random, std::span<float> values) const;
  // The same from a file, of which training decodes only what it needs.
  void ReadAndCut(const RandomAccessFile& file, std::optional<RandomStream> random,
                  std::span<float> values) const;
  // Fills [height, width] with the nearest pixels of a mask of one channel, from the part that Cut
  // takes of a picture of the mask's size.
  void CutMask(const Image& mask, std::optional<RandomStream> random,
               std::span<int32_t> labels) const;

 private:
  struct Size {
    int width;
    int height;
  };

  Box BoxOf(Size image, std::optional<RandomStream> random) const;
  Box ScaledCrop(Size image, std::optional<RandomStream> random) const;
  Box AreaCrop(Size image, RandomStream random) const;
  bool Flips(std::optional<RandomStream> random) const;

  const StoreProto& store_;
  int channels_;
  int height_;
  int width_;
};

}  // namespace lionet
