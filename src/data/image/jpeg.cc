// JPEG, through libjpeg. It fills in what a damaged file lacks and only warns, so each warning is
// judged.
#include <cstdio>  // jpeglib.h needs it first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>

#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  DecodedImage Decode(const EncodedImage& file) {
    Guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, file.bytes.data(), file.bytes.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    file.CheckSizeAndLength(jpeg_.image_width, jpeg_.image_height);
    const auto shorter = static_cast<int>(std::min(jpeg_.image_width, jpeg_.image_height));
    int shrink = 8;
    while (shrink > 1 && shorter / shrink < file.least_side) shrink /= 2;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = shrink;
    const bool inks = jpeg_.out_color_space == JCS_CMYK;
    if (!inks) jpeg_.out_color_space = JCS_RGB;
    Guarded([&] { jpeg_start_decompress(&jpeg_); });

    DecodedImage decoded = {{static_cast<int>(jpeg_.output_width),
                             static_cast<int>(jpeg_.output_height),
                             jpeg_.output_components,
                             {}},
                            Orientation()};
    Image& image = decoded.image;
    std::vector<uint8_t>& pixels = AllocatePixels<uint8_t>(image);
    const bool partly = file.wanted && decoded.orientation == 1 && MayDecodePart(file.bytes);
    Read(partly ? file.wanted(image.width, image.height)
                : ImagePart{{0, image.width}, {0, image.height}},
         pixels);
    // Inks are stored inverted, with 255 for none.
    if (inks) MixInFourth(pixels, MultiplyShares<uint8_t>);
    image.channels = 3;
    return decoded;
  }

 private:
  // A file of several scans is decoded whole anyway, and one without its end mark may be cut short.
  bool MayDecodePart(std::span<const uint8_t> bytes) {
    constexpr std::array<uint8_t, 2> kEndMark = {0xFF, JPEG_EOI};
    return jpeg_has_multiple_scans(&jpeg_) == FALSE && std::ranges::equal(bytes.last(2), kEndMark);
  }

  // Decodes `part` into its place among all the pixels. Rows above it only have their codes parsed,
  // and those below it are not read.
  void Read(ImagePart part, std::vector<uint8_t>& pixels) {
    // The colours at a strip's edges are interpolated otherwise than in the whole picture.
    constexpr int64_t kMargin = 8;
    const int64_t whole = jpeg_.output_width;
    auto left = static_cast<JDIMENSION>(std::max<int64_t>(part.columns.first - kMargin, 0));
    auto width = static_cast<JDIMENSION>(std::min(part.columns.end + kMargin, whole) - left);
    Guarded([&] {
      if (width < whole) jpeg_crop_scanline(&jpeg_, &left, &width);  // It widens them to blocks.
      if (part.rows.first > 0) jpeg_skip_scanlines(&jpeg_, part.rows.first);
    });
    std::vector<JSAMPROW> rows(part.rows.end);
    for (size_t y = 0; y < rows.size(); ++y)
      rows[y] = &pixels[(y * whole + left) * jpeg_.output_components];
    Guarded([&] {
      while (jpeg_.output_scanline < rows.size()) {
        jpeg_read_scanlines(&jpeg_, &rows[jpeg_.output_scanline],
                            rows.size() - jpeg_.output_scanline);
      }
      if (rows.size() == jpeg_.output_height) jpeg_finish_decompress(&jpeg_);
    });
  }

  // XMP lies in segments of the same number as EXIF.
  int Orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr;
         marker = marker->next) {
      if (marker->data_length >= 4 && std::memcmp(marker->data, "Exif", 4) == 0) {
        return ExifOrientation({marker->data, marker->data_length});
      }
    }
    return 1;
  }

  // libjpeg fails by a longjmp, so `calls` may hold nothing that has a destructor.
  template <typename Calls>
  void Guarded(const Calls& calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): libjpeg has no other way to fail.
    if (setjmp(failure_) != 0) throw BadInput("{}", reason_.data());
    calls();
  }

  // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): as above.
  [[noreturn]] void Fail() { std::longjmp(failure_, 1); }

  static void OnError(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self.reason_.data());
    self.Fail();
  }

  // A level below 0 is a warning. Cameras and editors write files with the faults listed here,
  // which leave the picture whole.
  static void OnMessage(j_common_ptr jpeg, int level) {
    constexpr std::array<int, 4> kHarmless = {JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR,
                                              JWRN_NOT_SEQUENTIAL, JWRN_ADOBE_XFORM};
    if (level < 0 && std::ranges::count(kHarmless, jpeg->err->msg_code) == 0) OnError(jpeg);
  }

  // Each scan of a progressive file costs a pass over the picture, however few bytes it has.
  static void OnProgress(j_common_ptr jpeg) {
    constexpr int kMostScans = 500;
    auto& self = *static_cast<JpegDecoder*>(jpeg->client_data);
    if (self.jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(self.reason_.data(), self.reason_.size(), "it has over %d scans", kMostScans);
    self.Fail();
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failure_{};
  std::array<char, JMSG_LENGTH_MAX> reason_{};
};

}  // namespace

DecodedImage DecodeJpeg(const EncodedImage& file) { return JpegDecoder().Decode(file); }

}  // namespace lionet
