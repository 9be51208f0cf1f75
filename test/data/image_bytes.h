// The bytes of small PNG and JPEG files.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace lionet {

inline std::string BigEndian(uint32_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

inline std::string Chunk(const std::string& body) {
  const auto* bytes = reinterpret_cast<const Bytef*>(body.data());
  return BigEndian(body.size() - 4) + body + BigEndian(crc32(0, bytes, body.size()));
}

enum PngColours : char { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

// `chunks` stand before the pixels.
inline std::string Png(uint32_t width, const std::vector<std::string>& rows,
                       PngColours colours = kGrey, char bits = 8, const std::string& chunks = "",
                       uint32_t height = 0) {
  std::string raw;
  for (const std::string& row : rows) raw += '\0' + row;
  uLongf size = compressBound(raw.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(raw.data()), raw.size());
  const std::string header = BigEndian(width) + BigEndian(height > 0 ? height : rows.size()) +
                             bits + static_cast<char>(colours) + std::string(3, '\0');
  return "\x89PNG\r\n\x1A\n" + Chunk("IHDR" + header) + chunks +
         Chunk("IDAT" + packed.substr(0, size)) + Chunk("IEND");
}

// Grey, or of four inks.
inline std::string Jpeg(int width, int height, std::vector<uint8_t> pixels) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &bytes, &size);
  jpeg.image_width = width;
  jpeg.image_height = height;
  jpeg.input_components = std::ssize(pixels) / (width * height);
  jpeg.in_color_space = jpeg.input_components == 1 ? JCS_GRAYSCALE : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < height; ++y) {
    JSAMPROW row = &pixels[y * width * jpeg.input_components];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

}  // namespace lionet
