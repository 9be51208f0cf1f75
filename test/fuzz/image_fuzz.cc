// What Lionet does round libjpeg, libpng and libexif, and its scaling of whatever they give.
// Instruments: src/data/image/image.cc src/data/image/image_cut.cc
#include "data/image/image_cut.h"
#include "fuzz/fuzz.h"

namespace lionet {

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
  return {jpeg, png};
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
  const Image image = DecodeImage({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()},
                                  cutter.channels(), cutter.least_side());
  std::vector<float> values(cutter.channels() * 5 * 7);
  cutter.Cut(image, std::nullopt, values);
  cutter.Cut(image, RandomStream(settings), values);
}

}  // namespace lionet
