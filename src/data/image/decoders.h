// The decoder of each format of image, and what the decoders share.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "data/image/image.h"

namespace lionet {

struct EncodedImage {
  std::span<const uint8_t> bytes;
  int least_side;
  int64_t max_pixels;
  WantedPart wanted = nullptr;

  // Throws if a header's sizes are past the limit. A decoder calls it before it allocates.
  void CheckSize(int64_t width, int64_t height) const;
  // Also throws if the file is too short for them, in a format that packs no better than deflate.
  void CheckSizeAndLength(int64_t width, int64_t height) const;
};

struct DecodedImage {
  Image image;  // As it is stored: RGB, or RGB and an alpha that has not been multiplied in.
  int orientation = 1;  // As EXIF numbers them, from 1 for upright to 8.
};

// Each throws BadInput if the file is truncated or damaged, or of a kind that it does not read.
DecodedImage DecodeBmp(const EncodedImage& file);
DecodedImage DecodeJpeg(const EncodedImage& file);
DecodedImage DecodePng(const EncodedImage& file);
DecodedImage DecodeTiff(const EncodedImage& file);
DecodedImage DecodeWebp(const EncodedImage& file);
// For a mask. A PNG that has a palette gives it, as 0xRRGGBB, and its places as one channel.
DecodedImage DecodePngPlaces(const EncodedImage& file, std::vector<int32_t>& palette);

// From EXIF's tags, with or without the "Exif\0\0" that a JPEG has before them; 1 if they have
// none.
int ExifOrientation(std::span<const uint8_t> tags);

void TurnUpright(Image& image, int orientation);

template <typename Sample>
inline constexpr uint32_t kWhite = std::numeric_limits<Sample>::max();

// The product of two shares of white, rounded.
template <typename Sample>
uint32_t MultiplyShares(uint32_t a, uint32_t b) {
  return (a * b + kWhite<Sample> / 2) / kWhite<Sample>;
}

// Gives an image room for its pixels.
template <typename Sample>
std::vector<Sample>& AllocatePixels(Image& image) {
  return image.pixels.emplace<std::vector<Sample>>(static_cast<size_t>(image.width) * image.height *
                                                   image.channels);
}

// From four channels to three, in place: each colour becomes `mix` of it and the fourth.
template <typename Sample, typename Mix>
void MixInFourth(std::vector<Sample>& samples, const Mix& mix) {
  const size_t count = samples.size() / 4;
  Sample* pixels = samples.data();
  for (size_t i = 0; i < count; ++i) {
    const uint32_t fourth = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) {
      pixels[3 * i + c] = static_cast<Sample>(mix(pixels[4 * i + c], fourth));
    }
  }
  samples.resize(3 * count);
}

}  // namespace lionet
