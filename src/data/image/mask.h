// A mask's file as the number or the colour of each pixel, before those become classes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "data/image/image.h"

namespace lionet {

struct Mask {
  enum Kind { kGrey, kPalette, kColour };

  int width = 0;
  int height = 0;
  Kind kind = kGrey;
  // [height, width]: a grey level, a place in the palette, or 0xRRGGBB.
  std::vector<int32_t> codes{};
  std::vector<int32_t> palette{};   // As 0xRRGGBB. Each code has an entry.
  std::vector<int32_t> distinct{};  // The codes that occur, rising.
};

// A picture that is all grey is kGrey, however it is stored. Transparent pixels are 0. Black and
// white that JPEG or smooth edges have blurred become 0 and 255 again. Throws BadInput, with a
// reason that names no file, also for more classes that are so blurred.
Mask DecodeMask(std::span<const uint8_t> bytes, int64_t max_pixels = kMaxImagePixels);

// The same from a file, which an error names.
Mask ReadMask(const std::filesystem::path& path);

}  // namespace lionet
