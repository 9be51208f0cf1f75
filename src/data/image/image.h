// JPEG and PNG files as the pictures that a viewer shows.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace lionet {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;
inline constexpr uint64_t kMaxImageFileBytes = uint64_t{512} << 20;

struct Image {
  int width = 0;
  int height = 0;
  int channels = 0;
  std::vector<uint8_t> pixels;  // [height, width, channels]
};

// Tells the format by the content. The result is upright as EXIF says, in 8 bits, over white where
// it is transparent, and grey or RGB for 1 or 3 `channels`. A JPEG may come up to 8 times smaller,
// which is quicker, as long as both its sides keep `least_side` pixels. Throws BadInput with a
// reason that names no file.
Image DecodeImage(std::span<const uint8_t> bytes, int channels, int least_side);

// The same from a file, which an error names.
Image ReadImage(const std::filesystem::path& path, int channels, int least_side);

}  // namespace lionet
