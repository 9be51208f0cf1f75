// BMP, through stb_image. That reads zeros past a file's end, and knows only some headers, so the
// length is checked here, and the header is brought into one form.
#include <stb/stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

// Windows's BITMAPFILEHEADER, and the start of its BITMAPINFOHEADER. Numbers are little-endian.
struct [[gnu::packed]] BmpHeader {
  uint8_t unused[10];
  uint32_t pixels_at;
  uint32_t info_bytes;
  int32_t width;
  int32_t height;  // Negative if the top row is first.
  uint16_t planes;
  uint16_t bits;
  uint32_t compression;
};

constexpr uint32_t kLeastInfoBytes = 40;
constexpr uint32_t kPlain = 0;
constexpr uint32_t kBitFields = 3;
constexpr uint32_t kFileHeaderBytes = 14;

// The file with a BITMAPV4HEADER, a colour for every index, and no gap before its pixels.
std::vector<uint8_t> WithV4Header(std::span<const uint8_t> file, BmpHeader header) {
  constexpr uint32_t kV3InfoBytes = 56;  // The first with a mask for alpha, after those for RGB.
  constexpr uint32_t kV4InfoBytes = 108;
  const auto pixels = file.subspan(header.pixels_at);
  const auto palette = file.first(header.pixels_at).subspan(kFileHeaderBytes + header.info_bytes);
  const size_t palette_bytes = header.bits <= 8 ? 4U << header.bits : 0;
  const uint32_t kept =
      kFileHeaderBytes + kV3InfoBytes - (header.info_bytes < kV3InfoBytes ? 4 : 0);
  std::vector<uint8_t> normal(file.begin(),
                              file.begin() + std::min<uint32_t>(kept, header.pixels_at));
  normal.resize(kFileHeaderBytes + kV4InfoBytes);
  normal.insert(normal.end(), palette.begin(), palette.end());
  normal.resize(kFileHeaderBytes + kV4InfoBytes + palette_bytes);
  header.info_bytes = kV4InfoBytes;
  header.pixels_at = normal.size();
  std::memcpy(normal.data(), &header, sizeof header);
  normal.insert(normal.end(), pixels.begin(), pixels.end());
  return normal;
}

}  // namespace

DecodedImage DecodeBmp(const EncodedImage& file) {
  BmpHeader header{};
  if (file.bytes.size() < sizeof header) throw BadInput("the file is truncated");
  std::memcpy(&header, file.bytes.data(), sizeof header);
  if (header.info_bytes < kLeastInfoBytes ||
      (header.compression != kPlain && header.compression != kBitFields)) {
    throw BadInput("it is a compressed (RLE) or OS/2 BMP, which is not read; save it as PNG");
  }
  const int64_t width = header.width;
  const int64_t height = std::abs(int64_t{header.height});
  file.CheckSizeAndLength(width, height);
  // Rows are padded to 4 bytes, but some writers leave the last one as it is.
  const int64_t row_bytes = CeilDiv(width * header.bits, int64_t{8});
  if (header.pixels_at + (height - 1) * RoundUp(row_bytes, int64_t{4}) + row_bytes >
      std::ssize(file.bytes)) {
    throw BadInput("the file is truncated");
  }
  if (header.pixels_at < int64_t{kFileHeaderBytes} + header.info_bytes) {
    throw BadInput("the file is damaged: its pixels lie in its header");
  }
  const std::vector<uint8_t> normal = WithV4Header(file.bytes, header);
  // In a plain file of 32 bits, the fourth byte is padding.
  Image image = {0, 0, header.compression == kBitFields ? 4 : 3, {}};
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_memory(normal.data(), static_cast<int>(normal.size()), &image.width,
                            &image.height, nullptr, image.channels),
      stbi_image_free);
  if (pixels == nullptr) throw BadInput("the file is damaged: {}", stbi_failure_reason());
  image.pixels = std::vector(pixels.get(), pixels.get() + width * height * image.channels);
  return {std::move(image)};
}

}  // namespace lionet
