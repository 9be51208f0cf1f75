// TIFF's first page. libtiff unpacks the strips or tiles, and their samples become colours here, as
// libtiff's own conversion keeps only 8 bits.
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

// A TIFF in memory, open in libtiff, and the first fault that was met in it.
class TiffFile {
 public:
  explicit TiffFile(std::span<const uint8_t> bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (options == nullptr) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), OnError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), OnWarning, this);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "rm", this, Read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, Seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) { return toff_t{static_cast<TiffFile*>(self)->bytes_.size()}; }, nullptr,
        nullptr, options.get()));
    // A bad value in a tag that nothing needs is an error too, but one that libtiff passes over.
    if (tiff_ != nullptr) fault_.clear();
    Check(tiff_ != nullptr);
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_.get(); }

  template <typename Number = uint16_t>
  Number Tag(uint32_t tag, Number absent = 0) const {
    TIFFGetFieldDefaulted(get(), tag, &absent);
    return absent;
  }

  // Throws if a call has not `succeeded`, or has met a fault on its way.
  void Check(bool succeeded) const {
    if (truncated_) throw BadInput("the file is truncated");
    if (!succeeded || !fault_.empty()) throw BadInput("{}", fault_.empty() ? "bad TIFF" : fault_);
  }

 private:
  static tmsize_t Read(thandle_t handle, void* to, tmsize_t count) {
    auto& self = *static_cast<TiffFile*>(handle);
    const auto left = self.bytes_.subspan(std::min<toff_t>(self.position_, self.bytes_.size()));
    self.truncated_ |= count > std::ssize(left);
    count = std::min<tmsize_t>(count, std::ssize(left));
    std::copy_n(left.begin(), count, static_cast<uint8_t*>(to));
    self.position_ += count;
    return count;
  }

  static toff_t Seek(thandle_t handle, toff_t offset, int whence) {
    auto& self = *static_cast<TiffFile*>(handle);
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? self.position_ : self.bytes_.size();
    return self.position_ = offset;
  }

  [[gnu::format(printf, 4, 0)]] static int OnError(TIFF* /*tiff*/, void* handle,
                                                   const char* /*module*/, const char* format,
                                                   va_list values) {
    std::array<char, 200> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    std::string& fault = static_cast<TiffFile*>(handle)->fault_;
    if (fault.empty()) fault = text.data();
    return 1;
  }

  // These codecs only warn of damage. Other warnings are of oddities, such as unknown tags.
  [[gnu::format(printf, 4, 0)]] static int OnWarning(TIFF* tiff, void* handle, const char* module,
                                                     const char* format, va_list values) {
    const std::string_view codec = module == nullptr ? "" : module;
    const bool damage = codec == "JPEGLib" || codec.starts_with("Fax") || codec == "PackBitsDecode";
    return damage ? OnError(tiff, handle, module, format, values) : 1;
  }

  std::span<const uint8_t> bytes_;
  toff_t position_ = 0;
  bool truncated_ = false;
  std::string fault_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

// What a pixel's samples mean.
struct ColourModel {
  static constexpr int kMostSamples = 5;
  using Samples = std::array<uint32_t, kMostSamples>;

  explicit ColourModel(const TiffFile& tiff)
      : bits(tiff.Tag(TIFFTAG_BITSPERSAMPLE)),
        samples(tiff.Tag(TIFFTAG_SAMPLESPERPIXEL)),
        photometric(tiff.Tag<uint16_t>(TIFFTAG_PHOTOMETRIC,
                                       samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB)) {
    const int format = tiff.Tag(TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT || bits < 1 || bits > 16) {
      throw BadInput(
          "its samples are {}-bit {}, which do not say what is black and what is white; scale them "
          "to unsigned integers of 8 or 16 bits, or put them in a .npy",
          bits,
          format == SAMPLEFORMAT_IEEEFP ? "floats"
          : format == SAMPLEFORMAT_INT  ? "signed integers"
                                        : "numbers");
    }
    if (photometric == PHOTOMETRIC_YCBCR && tiff.Tag(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
        tiff.Tag(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
      tiff.Check(TIFFSetField(tiff.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB) != 0);
      photometric = PHOTOMETRIC_RGB;
    }
    if (photometric == PHOTOMETRIC_RGB) {
      colours = 3;
    } else if (photometric == PHOTOMETRIC_SEPARATED) {
      colours = 4;
    } else if (photometric == PHOTOMETRIC_PALETTE) {
      tiff.Check(TIFFGetField(tiff.get(), TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
    } else if (photometric != PHOTOMETRIC_MINISBLACK && photometric != PHOTOMETRIC_MINISWHITE) {
      throw BadInput("its colours are not grey, RGB, CMYK or a palette's; save it as RGB");
    }
    uint16_t extras = 0;
    uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    if (extras > 0 && samples > colours) extra = kinds[0];
    // A sample of no stated use is padding after colours, and after grey a band of its own.
    if (samples < colours || samples > colours + (has_alpha() || colours > 1 ? 1 : 0)) {
      throw BadInput("it has {} bands, which are no picture's colours; put them in a .npy",
                     samples);
    }
  }

  bool has_alpha() const { return extra != EXTRASAMPLE_UNSPECIFIED; }

  // Writes RGB, and the alpha if there is one.
  template <typename Sample>
  void Convert(const Samples& stored, Sample* out) const {
    constexpr uint32_t kFull = kWhite<Sample>;
    const uint32_t most = (1U << bits) - 1;
    const auto share = [&](int index) {
      return most == kFull ? stored[index] : (stored[index] * kFull + most / 2) / most;
    };
    for (int c = 0; c < 3; ++c) {
      uint32_t colour = share(colours == 1 ? 0 : c);
      if (photometric == PHOTOMETRIC_MINISWHITE) {
        colour = kFull - colour;
      } else if (photometric == PHOTOMETRIC_SEPARATED) {
        colour = MultiplyShares<Sample>(kFull - colour, kFull - share(3));
      } else if (photometric == PHOTOMETRIC_PALETTE) {
        colour = std::array{red, green, blue}[c][stored[0]] >> (16 - 8 * sizeof(Sample));
      }
      // The alpha has been multiplied in, so only the white behind it is missing.
      if (extra == EXTRASAMPLE_ASSOCALPHA)
        colour = std::min(kFull, colour + kFull - share(colours));
      out[c] = static_cast<Sample>(colour);
    }
    if (channels() == 4) out[3] = static_cast<Sample>(share(colours));
  }

  int channels() const { return has_alpha() && extra != EXTRASAMPLE_ASSOCALPHA ? 4 : 3; }

  int bits;
  int samples;
  int photometric;
  int colours = 1;                      // How many of the samples give the colour.
  int extra = EXTRASAMPLE_UNSPECIFIED;  // What the next one is.
  uint16_t* red = nullptr;              // The palette, of 2^bits entries.
  uint16_t* green = nullptr;
  uint16_t* blue = nullptr;
};

// Samples of 16 bits come in the host's order. Others are packed, the highest bit first.
uint32_t SampleAt(const uint8_t* row, uint64_t index, int bits) {
  if (bits == 8) return row[index];
  if (bits == 16) {
    uint16_t sample = 0;
    std::memcpy(&sample, row + 2 * index, sizeof sample);
    return sample;
  }
  uint32_t sample = 0;
  for (uint64_t bit = index * bits; bit < (index + 1) * bits; ++bit) {
    sample = sample << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
  }
  return sample;
}

// A strip is taken as a tile of the image's width. A tile holds all samples of its pixels, or there
// is a plane of tiles for each sample.
template <typename Sample>
void ReadPixels(const EncodedImage& file, const TiffFile& tiff, const ColourModel& model,
                Image& image) {
  const bool tiled = TIFFIsTiled(tiff.get()) != 0;
  const int64_t tile_width = tiled ? tiff.Tag<uint32_t>(TIFFTAG_TILEWIDTH) : image.width;
  const int64_t tile_height =
      tiled ? tiff.Tag<uint32_t>(TIFFTAG_TILELENGTH)
            : std::min<uint32_t>(tiff.Tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), image.height);
  file.CheckSize(tile_width, tile_height);
  const int planes = tiff.Tag(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? model.samples : 1;
  const int interleaved = model.samples / planes;
  const int64_t row_bytes = (tile_width * interleaved * model.bits + 7) / 8;
  const int64_t tile_bytes = row_bytes * tile_height;
  if (tile_bytes * planes > std::numeric_limits<tmsize_t>::max()) throw std::bad_alloc();

  // A few bytes can hold any size, so memory is touched only as the file gives pixels for it.
  const auto tiles = std::make_unique_for_overwrite<uint8_t[]>(tile_bytes * planes);
  auto& pixels = image.pixels.emplace<std::vector<Sample>>();
  const size_t image_row = static_cast<size_t>(image.width) * image.channels;
  pixels.reserve(image_row * image.height);
  for (int64_t top = 0; top < image.height; top += tile_height) {
    const int64_t rows = std::min(tile_height, image.height - top);
    for (int64_t left = 0; left < image.width; left += tile_width) {
      for (int plane = 0; plane < planes; ++plane) {
        const uint32_t number = tiled ? TIFFComputeTile(tiff.get(), left, top, 0, plane)
                                      : TIFFComputeStrip(tiff.get(), top, plane);
        const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
        tiff.Check(read(tiff.get(), number, &tiles[plane * tile_bytes], tile_bytes) >=
                   rows * row_bytes);
      }
      pixels.resize((top + rows) * image_row);
      for (int64_t y = 0; y < rows; ++y) {
        for (int64_t x = 0; x < std::min(tile_width, image.width - left); ++x) {
          ColourModel::Samples stored{};
          for (int s = 0; s < model.samples; ++s) {
            stored[s] = planes > 1
                            ? SampleAt(&tiles[s * tile_bytes + y * row_bytes], x, model.bits)
                            : SampleAt(&tiles[y * row_bytes], x * interleaved + s, model.bits);
          }
          model.Convert(stored, &pixels[(top + y) * image_row + (left + x) * image.channels]);
        }
      }
    }
  }
}

}  // namespace

DecodedImage DecodeTiff(const EncodedImage& file) {
  TiffFile tiff(file.bytes);  // Not const, as libtiff's callbacks change it.
  const auto width = tiff.Tag<uint32_t>(TIFFTAG_IMAGEWIDTH);
  const auto height = tiff.Tag<uint32_t>(TIFFTAG_IMAGELENGTH);
  file.CheckSize(width, height);
  const ColourModel model(tiff);
  Image image = {static_cast<int>(width), static_cast<int>(height), model.channels(), {}};
  (model.bits > 8 ? ReadPixels<uint16_t> : ReadPixels<uint8_t>)(file, tiff, model, image);
  return {std::move(image), tiff.Tag(TIFFTAG_ORIENTATION)};
}

}  // namespace lionet
