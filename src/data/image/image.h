// JPEG, PNG, WebP, BMP and TIFF files as the pictures that a viewer shows.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/range.h"
#include "data/stored_bytes.h"

namespace lionet {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;
inline constexpr uint64_t kMaxImageFileBytes = uint64_t{512} << 20;

// For messages.
inline constexpr std::string_view kImageFormats = "JPEG, PNG, WebP, BMP or TIFF";

struct Image {
  int width = 0;
  int height = 0;
  int channels = 0;
  // [height, width, channels]. White is the type's largest number.
  std::variant<std::vector<uint8_t>, std::vector<uint16_t>> pixels;
};

struct ImagePart {
  Range columns;
  Range rows;
};
// The pixels that a caller will read of a picture of this size. The others may be left undecoded.
using WantedPart = std::function<ImagePart(int width, int height)>;

// The format that a file's first bytes show, also one that cannot be decoded; or "".
inline constexpr size_t kImageSignatureBytes = 132;
std::string_view ImageFormat(std::span<const uint8_t> start);

// Tells the format by the content. The result is the first page or frame, upright as EXIF says,
// over white where it is transparent, and grey or RGB for 1 or 3 `channels`. It has 16 bits if the
// file has more than 8. A JPEG may come up to 8 times smaller, which is quicker, as long as both
// its sides keep `least_side` pixels. Throws BadInput with a reason that names no file.
Image DecodeImage(std::span<const uint8_t> bytes, int channels, int least_side,
                  int64_t max_pixels = kMaxImagePixels, const WantedPart& wanted = nullptr);

// The same from a file, which an error names.
Image ReadImage(const RandomAccessFile& file, int channels, int least_side,
                const WantedPart& wanted = nullptr);

}  // namespace lionet
