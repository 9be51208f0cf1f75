#include "data/image/png_writer.h"

#include <png.h>
#include <zlib.h>

#include <fstream>
#include <vector>

#include "base/fail.h"

namespace lionet {
namespace {

constexpr size_t kHeaderBytes = 33;  // The signature and the chunk IHDR.

// libpng's simple interface writes no text.
std::string SoftwareChunk() {
  using namespace std::string_literals;
  const std::string body = "tEXtSoftware\0Lionet"s;
  const auto word = [](uint64_t number) {
    std::string bytes(4, '\0');
    png_save_uint_32(reinterpret_cast<png_bytep>(bytes.data()), static_cast<png_uint_32>(number));
    return bytes;
  };
  return word(body.size() - 4) + body +
         word(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

}  // namespace

std::string EncodePng(const Image& image, std::span<const uint32_t> palette) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(image.width);
  png.height = static_cast<png_uint_32>(image.height);
  png.format = image.channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY;
  if (std::holds_alternative<std::vector<uint16_t>>(image.pixels))
    png.format |= PNG_FORMAT_FLAG_LINEAR;
  std::vector<uint8_t> colours;
  for (const uint32_t colour : palette) {
    for (const int shift : {16, 8, 0}) colours.push_back(colour >> shift & 0xFF);
  }
  if (!palette.empty()) png.format = PNG_FORMAT_RGB_COLORMAP;
  png.colormap_entries = static_cast<png_uint_32>(palette.size());
  const void* pixels =
      std::visit([](const auto& all) -> const void* { return all.data(); }, image.pixels);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels, 0, colours.data()) == 0) {
    throw RunFailed("cannot encode a PNG file: {}", static_cast<const char*>(png.message));
  }
  bytes.resize(size);
  return bytes.insert(kHeaderBytes, SoftwareChunk());
}

bool IsOwnPng(const std::filesystem::path& path) {
  const std::string chunk = SoftwareChunk();
  std::string start(kHeaderBytes + chunk.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.ends_with(chunk);
}

}  // namespace lionet
