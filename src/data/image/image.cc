#include "data/image/image.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/stored_bytes.h"

namespace lionet {
namespace {

using Bytes = std::span<const uint8_t>;

// A header's sizes are believed only as far as the file could hold that many pixels: deflate packs
// at most 1032 bytes, of 8 pixels each, into one, and JPEG's Huffman codes fewer.
void CheckSize(int64_t width, int64_t height, Bytes file) {
  constexpr int64_t kMostPixelsInAByte = 1032 * 8;
  if (width * height > kMaxImagePixels) {
    throw BadInput("it is {}x{}, past the limit of 2^28 pixels", width, height);
  }
  if (width * height > kMostPixelsInAByte * std::ssize(file)) {
    throw BadInput("it claims {}x{} pixels, and has only {} bytes", width, height, file.size());
  }
}

Image Allocate(int width, int height, int channels) {
  return {width, height, channels,
          std::vector<uint8_t>(static_cast<size_t>(width) * height * channels)};
}

// 1 to 8, from a JPEG file or from "Exif\0\0" and the tags; 1 is upright.
int Orientation(Bytes bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(bytes.data(), static_cast<unsigned>(bytes.size())), exif_data_unref);
  if (exif == nullptr) return 1;
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Image Upright(Image stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool swaps = orientation >= 5;
  // Whether the stored image is read from its right, and from its bottom.
  const bool half_turn = orientation == 3 || orientation == 7;
  const bool from_right = half_turn || orientation == 2 || orientation == 8;
  const bool from_bottom = half_turn || orientation == 4 || orientation == 6;
  Image image = swaps ? Allocate(stored.height, stored.width, stored.channels)
                      : Allocate(stored.width, stored.height, stored.channels);
  uint8_t* out = image.pixels.data();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const int across = swaps ? y : x;
      const int down = swaps ? x : y;
      const size_t column = from_right ? stored.width - 1 - across : across;
      const size_t row = from_bottom ? stored.height - 1 - down : down;
      out = std::copy_n(&stored.pixels[(row * stored.width + column) * stored.channels],
                        stored.channels, out);
    }
  }
  return image;
}

// From four channels to three, in place: each colour becomes `mix` of it and the fourth.
template <typename Mix>
void MixInFourth(Image& image, const Mix& mix) {
  const size_t count = image.pixels.size() / 4;
  uint8_t* pixels = image.pixels.data();
  for (size_t i = 0; i < count; ++i) {
    const int fourth = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) {
      pixels[3 * i + c] = static_cast<uint8_t>(mix(pixels[4 * i + c], fourth));
    }
  }
  image.channels = 3;
  image.pixels.resize(3 * count);
}

// The luma of ITU-R BT.601, in place.
void MakeGrey(Image& image) {
  const size_t count = image.pixels.size() / 3;
  uint8_t* pixels = image.pixels.data();
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* rgb = &pixels[3 * i];
    pixels[i] = static_cast<uint8_t>((299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
  }
  image.channels = 1;
  image.pixels.resize(count);
}

// Cameras and editors write files with these faults, which leave the picture whole.
bool IsHarmless(tjhandle decoder) {
  const std::string_view warning = tjGetErrorStr2(decoder);
  const auto says = [&](const char* text) { return warning.find(text) != std::string_view::npos; };
  return tjGetErrorCode(decoder) == TJERR_WARNING &&
         (says("extraneous bytes") || says("unknown JFIF revision") ||
          says("Invalid SOS parameters") || says("Unknown Adobe color"));
}

Image DecodeJpeg(Bytes bytes, int least_side) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  if (decoder == nullptr) throw std::bad_alloc();
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  // This also fails on a subsampling that it has no name for, and can decode all the same.
  const int status = tjDecompressHeader3(decoder.get(), bytes.data(), bytes.size(), &width, &height,
                                         &subsampling, &colours);
  if (width < 1 || height < 1) {
    throw BadInput("{}", status == 0 ? "it holds no picture" : tjGetErrorStr2(decoder.get()));
  }
  CheckSize(width, height, bytes);
  int shrink = 8;
  while (shrink > 1 && std::min(width, height) / shrink < least_side) shrink /= 2;
  const bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Image image = Allocate(CeilDiv(width, shrink), CeilDiv(height, shrink), inks ? 4 : 3);
  if (tjDecompress2(decoder.get(), bytes.data(), bytes.size(), image.pixels.data(), image.width, 0,
                    image.height, inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_LIMITSCANS) != 0 &&
      !IsHarmless(decoder.get())) {
    throw BadInput("{}", tjGetErrorStr2(decoder.get()));
  }
  // Inks are stored inverted, with 255 for none.
  if (inks) MixInFourth(image, [](int ink, int black) { return (ink * black + 127) / 255; });
  return Upright(std::move(image), Orientation(bytes));
}

class PngDecoder {
 public:
  explicit PngDecoder(Bytes bytes)
      : file_(bytes),
        left_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image Decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 1;
    Guarded([&] {
      png_set_read_fn(png_, this, OnRead);
      png_set_chunk_malloc_max(png_, file_.size());
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const auto width = static_cast<int>(png_get_image_width(png_, info_));
    const auto height = static_cast<int>(png_get_image_height(png_, info_));
    CheckSize(width, height, file_);
    Image image = Allocate(width, height, png_get_channels(png_, info_));
    Guarded([&] {
      const size_t row_bytes = static_cast<size_t>(width) * image.channels;
      for (int row = 0; row < passes * height; ++row) {
        png_read_row(png_, &image.pixels[row % height * row_bytes], nullptr);
      }
      png_read_end(png_, info_);
    });
    if (image.channels == 4) {
      MixInFourth(image, [](int c, int alpha) { return (c * alpha + 127) / 255 + 255 - alpha; });
    }
    png_uint_32 tag_bytes = 0;
    png_bytep tags = nullptr;
    if (png_get_eXIf_1(png_, info_, &tag_bytes, &tags) == 0) return image;
    std::vector<uint8_t> exif(6 + tag_bytes);
    std::memcpy(exif.data(), "Exif\0", 6);
    std::copy_n(tags, tag_bytes, exif.begin() + 6);
    return Upright(std::move(image), Orientation(exif));
  }

 private:
  // libpng fails by a longjmp, so `calls` may hold nothing that has a destructor.
  template <typename Calls>
  void Guarded(const Calls& calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libpng has no other way to fail.
    if (setjmp(png_jmpbuf(png_)) != 0) throw BadInput("{}", reason_.data());
    calls();
  }

  static void OnError(png_structp png, png_const_charp message) {
    auto& reason = static_cast<PngDecoder*>(png_get_error_ptr(png))->reason_;
    std::snprintf(reason.data(), reason.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void OnRead(png_structp png, png_bytep to, size_t count) {
    Bytes& left = static_cast<PngDecoder*>(png_get_io_ptr(png))->left_;
    if (count > left.size()) png_error(png, "the file is truncated");
    std::copy_n(left.begin(), count, to);
    left = left.subspan(count);
  }

  Bytes file_;
  Bytes left_;
  std::array<char, 200> reason_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

Image DecodeImage(std::span<const uint8_t> bytes, int channels, int least_side) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (start.empty()) throw BadInput("the file is empty");
  const bool is_jpeg = start.starts_with("\xFF\xD8");
  if (!is_jpeg && !start.starts_with("\x89PNG")) throw BadInput("it is neither JPEG nor PNG");
  Image image = is_jpeg ? DecodeJpeg(bytes, least_side) : PngDecoder(bytes).Decode();
  if (channels == 1) MakeGrey(image);
  return image;
}

Image ReadImage(const std::filesystem::path& path, int channels, int least_side) {
  const RandomAccessFile file(path);
  const uint64_t size = file.Size();
  if (size > kMaxImageFileBytes) {
    throw BadInput("{}: the file is past the limit of {} for an image", file.name(),
                   FormatBytes(kMaxImageFileBytes));
  }
  std::vector<uint8_t> bytes(static_cast<size_t>(size));
  file.Read(0, bytes);
  try {
    return DecodeImage(bytes, channels, least_side);
  } catch (const Error& error) {
    throw BadInput("{}: cannot decode the image: {}", file.name(), error.what());
  }
}

}  // namespace lionet
