// What Lionet does round the formats' libraries, and its scaling of whatever they give.
// Instruments: src/data/image/image.cc src/data/image/image_cut.cc src/data/image/bmp.cc
// Instruments: src/data/image/jpeg.cc src/data/image/png.cc src/data/image/tiff.cc
// Instruments: src/data/image/webp.cc
#include "data/image/image_cut.h"
#include "fuzz/fuzz.h"

namespace lionet {
namespace {

// Little-endian, with 32 bytes of pixels from byte 8 on. Each tag has one 16-bit value.
std::string Tiff(const std::vector<std::pair<int, int>>& tags) {
  std::string file = std::string("II*\0\x28\0\0\0", 8) + std::string(32, 'p');
  const auto append = [&](std::initializer_list<int> words) {
    for (const int word : words) file += {static_cast<char>(word), static_cast<char>(word >> 8)};
  };
  append({static_cast<int>(tags.size())});
  for (const auto& [tag, value] : tags) append({tag, 3, 1, 0, value, 0});
  append({0, 0});
  return file;
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  using namespace std::string_literals;
  const std::string huffman_table = "\1"s + std::string(16, '\0');  // One code, for 0.
  const std::string jpeg = "\xFF\xD8\xFF\xE1\0\x22"s +
                           "Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"s +
                           "\xFF\xDB\0\x43\0"s + std::string(64, '\1') +
                           "\xFF\xC0\0\x0B\x08\0\x09\0\x14\1\1\x11\0"s + "\xFF\xC4\0\x14\0"s +
                           huffman_table + "\xFF\xC4\0\x14\x10"s + huffman_table +
                           "\xFF\xDA\0\x08\1\1\0\0\x3F\0"s + std::string(64, '\0') + "\xFF\xD9";
  const std::string png =
      "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\0\0\0\0\x3A\x7E\x9B\x55"s +
      "\0\0\0\nIDAT\x78\x9C\x63\x60\0\0\0\2\0\1\x48\xAF\xA4\x71"s + "\0\0\0\0IEND\xAE\x42\x60\x82"s;
  const std::string bmp = "BM\x3A\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\1\0\0\0\1\0\0\0\1\0\x18\0"s +
                          std::string(24, '\0') + "bgr\0"s;
  const std::string webp =
      "RIFF\x1A\0\0\0WEBPVP8L\x0D\0\0\0\x2F\0\0\0\x10\7\x10\x11\x11\x88\x88\xFE\7\0"s;
  // The TIFFs are of 12-bit grey on its side, of RGB with alpha, and of 1-bit tiles.
  return {
      jpeg,
      png,
      bmp,
      webp,
      Tiff({{256, 3}, {257, 2}, {258, 12}, {262, 1}, {273, 8}, {274, 6}, {279, 10}}),
      Tiff({{256, 2},
            {257, 2},
            {258, 8},
            {262, 2},
            {273, 8},
            {277, 4},
            {279, 16},
            {284, 1},
            {338, 2}}),
      Tiff({{256, 3}, {257, 3}, {258, 1}, {262, 0}, {322, 16}, {323, 16}, {324, 8}, {325, 32}})};
}

void Fuzz(std::string_view bytes) {
  const size_t settings = bytes.size();
  StoreProto store;
  for (const int size : {settings % 2 == 0 ? 3 : 1, 5, 7}) store.add_shape(size);
  store.set_bicubic(settings / 2 % 2 == 1);
  store.set_random_crop(true);
  store.set_flip(true);
  if (settings / 4 % 2 == 1) store.set_resize(9);
  if (settings / 8 % 2 == 1) store.set_min_crop_area(0.01F);
  const ImageCutter cutter(store);
  constexpr int64_t kMostPixels = 1 << 20;  // A few bytes of WebP or TIFF can hold any number.
  const Image image = DecodeImage({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()},
                                  cutter.channels(), cutter.least_side(), kMostPixels);
  std::vector<float> values(cutter.channels() * 5 * 7);
  cutter.Cut(image, std::nullopt, values);
  cutter.Cut(image, RandomStream(settings), values);
  DecodeImage({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}, cutter.channels(),
              cutter.least_side(), kMostPixels, [](int width, int height) {
                return ImagePart{{width / 2, width / 2 + 1}, {height / 2, height / 2 + 1}};
              });
}

}  // namespace lionet
