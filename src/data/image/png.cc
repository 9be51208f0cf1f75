// PNG, through libpng. The samples are taken as they are stored: no gamma or profile is applied.
#include <png.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <cstdio>

#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(const EncodedImage& file)
      : file_(file),
        left_(file.bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  // With `palette`, a file that has one gives it there, and its places as one channel.
  DecodedImage Decode(std::vector<int32_t>* palette) {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 1;
    png_colorp colours = nullptr;
    int colour_count = 0;
    Guarded([&] {
      png_set_read_fn(png_, this, OnRead);
      png_set_chunk_malloc_max(png_, file_.bytes.size());
      // libpng would allocate whatever length a chunk of text claims. Of the optional chunks, it
      // now reads only tRNS and eXIf.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                  reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
      if (palette != nullptr && png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE) {
        png_set_packing(png_);
        png_get_PLTE(png_, info_, &colours, &colour_count);
      } else {
        png_set_expand(png_);
        png_set_gray_to_rgb(png_);
      }
      if (std::endian::native == std::endian::little) png_set_swap(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    for (const png_color& colour : std::span(colours, colour_count)) {
      palette->push_back(colour.red << 16 | colour.green << 8 | colour.blue);
    }
    Image image = {static_cast<int>(png_get_image_width(png_, info_)),
                   static_cast<int>(png_get_image_height(png_, info_)),
                   png_get_channels(png_, info_),
                   {}};
    file_.CheckSizeAndLength(image.width, image.height);
    uint8_t* bytes = png_get_bit_depth(png_, info_) == 16
                         ? reinterpret_cast<uint8_t*>(AllocatePixels<uint16_t>(image).data())
                         : AllocatePixels<uint8_t>(image).data();
    Guarded([&] {
      const size_t row_bytes = png_get_rowbytes(png_, info_);
      for (int row = 0; row < passes * image.height; ++row) {
        png_read_row(png_, bytes + row % image.height * row_bytes, nullptr);
      }
      png_read_end(png_, info_);
    });
    png_uint_32 tag_bytes = 0;
    png_bytep tags = nullptr;
    const bool has_exif = png_get_eXIf_1(png_, info_, &tag_bytes, &tags) != 0;
    return {std::move(image), has_exif ? ExifOrientation({tags, tag_bytes}) : 1};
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
    auto& left = static_cast<PngDecoder*>(png_get_io_ptr(png))->left_;
    if (count > left.size()) png_error(png, "the file is truncated");
    std::copy_n(left.begin(), count, to);
    left = left.subspan(count);
  }

  const EncodedImage& file_;
  std::span<const uint8_t> left_;
  std::array<char, 200> reason_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

DecodedImage DecodePng(const EncodedImage& file) { return PngDecoder(file).Decode(nullptr); }

DecodedImage DecodePngPlaces(const EncodedImage& file, std::vector<int32_t>& palette) {
  return PngDecoder(file).Decode(&palette);
}

}  // namespace lionet
