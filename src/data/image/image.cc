#include "data/image/image.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <string>

#include "base/fail.h"
#include "base/text.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

using namespace std::string_view_literals;

struct Magic {
  std::string_view format;
  size_t offset;
  std::string_view bytes;
  DecodedImage (*decode)(const EncodedImage&) = nullptr;
};

constexpr Magic kMagics[] = {
    {"JPEG", 0, "\xFF\xD8", DecodeJpeg},
    {"PNG", 0, "\x89PNG", DecodePng},
    {"WebP", 8, "WEBPVP8", DecodeWebp},
    {"BMP", 0, "BM", DecodeBmp},
    {"TIFF", 0, "II*\0"sv, DecodeTiff},
    {"TIFF", 0, "MM\0*"sv, DecodeTiff},
    {"TIFF", 0, "II+\0"sv, DecodeTiff},  // BigTIFF.
    {"TIFF", 0, "MM\0+"sv, DecodeTiff},
    {"AVIF", 4, "ftypavi"},
    {"DICOM", 128, "DICM"},
    {"GIF", 0, "GIF8"},
    {"HEIC", 4, "ftyphei"},
    {"HEIC", 4, "ftypmif1"},
    {"JPEG 2000", 4, "jP  "},
    {"JPEG XL", 0, "\xFF\x0A"},
    {"JPEG XL", 4, "JXL "},
};

const Magic* FindMagic(std::span<const uint8_t> bytes) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (const Magic& one : kMagics) {
    if (one.offset < start.size() && start.substr(one.offset).starts_with(one.bytes)) return &one;
  }
  return nullptr;
}

// `pixels` are the image's own, here and below.
template <typename Sample>
void LayOverWhite(Image& image, std::vector<Sample>& pixels) {
  MixInFourth(pixels, [](uint32_t colour, uint32_t alpha) {
    return MultiplyShares<Sample>(colour, alpha) + kWhite<Sample> - alpha;
  });
  image.channels = 3;
}

// The luma of ITU-R BT.601.
template <typename Sample>
void MakeGrey(Image& image, std::vector<Sample>& pixels) {
  const size_t count = pixels.size() / 3;
  Sample* grey = pixels.data();
  for (size_t i = 0; i < count; ++i) {
    const Sample* rgb = &grey[3 * i];
    grey[i] = static_cast<Sample>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
  }
  image.channels = 1;
  pixels.resize(count);
}

template <typename Sample>
void TurnUpright(Image& image, std::vector<Sample>& pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return;
  const bool swaps = orientation >= 5;
  // Whether the stored image is read from its right, and from its bottom.
  const bool half_turn = orientation == 3 || orientation == 7;
  const bool from_right = half_turn || orientation == 2 || orientation == 8;
  const bool from_bottom = half_turn || orientation == 4 || orientation == 6;
  const int stored_width = image.width;
  const int stored_height = image.height;
  if (swaps) std::swap(image.width, image.height);
  std::vector<Sample> upright(pixels.size());
  Sample* out = upright.data();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const int across = swaps ? y : x;
      const int down = swaps ? x : y;
      const size_t column = from_right ? stored_width - 1 - across : across;
      const size_t row = from_bottom ? stored_height - 1 - down : down;
      out =
          std::copy_n(&pixels[(row * stored_width + column) * image.channels], image.channels, out);
    }
  }
  pixels = std::move(upright);
}

}  // namespace

void EncodedImage::CheckSize(int64_t width, int64_t height) const {
  if (width < 1 || height < 1) throw BadInput("it holds no picture");
  if (width > max_pixels / height) {
    throw BadInput("it is {}x{}, past the limit of {} pixels", width, height, max_pixels);
  }
}

// Deflate packs at most 1032 bytes, of 8 pixels each, into one, and JPEG's Huffman codes fewer.
void EncodedImage::CheckSizeAndLength(int64_t width, int64_t height) const {
  constexpr int64_t kMostPixelsInAByte = 1032 * 8;
  CheckSize(width, height);
  if (width * height > kMostPixelsInAByte * std::ssize(bytes)) {
    throw BadInput("it claims {}x{} pixels, and has only {} bytes", width, height, bytes.size());
  }
}

int ExifOrientation(std::span<const uint8_t> tags) {
  constexpr std::string_view kHeader = "Exif\0\0"sv;
  std::string block(tags.begin(), tags.end());
  if (!block.starts_with(kHeader)) block.insert(0, kHeader);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(block.data()),
                              static_cast<unsigned>(block.size())),
      exif_data_unref);
  if (exif == nullptr) return 1;
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

void TurnUpright(Image& image, int orientation) {
  std::visit([&](auto& pixels) { TurnUpright(image, pixels, orientation); }, image.pixels);
}

std::string_view ImageFormat(std::span<const uint8_t> start) {
  const Magic* magic = FindMagic(start);
  return magic == nullptr ? "" : magic->format;
}

Image DecodeImage(std::span<const uint8_t> bytes, int channels, int least_side, int64_t max_pixels,
                  const WantedPart& wanted) {
  if (bytes.empty()) throw BadInput("the file is empty");
  const Magic* magic = FindMagic(bytes);
  if (magic == nullptr) throw BadInput("it is not {}", kImageFormats);
  if (magic->decode == nullptr) {
    throw BadInput("it is {}, and not {}", magic->format, kImageFormats);
  }
  DecodedImage decoded = magic->decode({bytes, least_side, max_pixels, wanted});
  Image& image = decoded.image;
  std::visit(
      [&](auto& pixels) {
        if (image.channels == 4) LayOverWhite(image, pixels);
        if (channels == 1) MakeGrey(image, pixels);
        TurnUpright(image, pixels, decoded.orientation);
      },
      image.pixels);
  return std::move(image);
}

Image ReadImage(const RandomAccessFile& file, int channels, int least_side,
                const WantedPart& wanted) {
  const uint64_t size = file.Size();
  if (size > kMaxImageFileBytes) {
    throw BadInput("{}: the file is past the limit of {} for an image", file.name(),
                   FormatBytes(kMaxImageFileBytes));
  }
  std::vector<uint8_t> bytes(static_cast<size_t>(size));
  file.Read(0, bytes);
  try {
    return DecodeImage(bytes, channels, least_side, kMaxImagePixels, wanted);
  } catch (const Error& error) {
    throw BadInput("{}: cannot decode the image: {}", file.name(), error.what());
  }
}

}  // namespace lionet
