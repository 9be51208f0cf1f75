#include "data/image/mask.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/fail.h"
#include "data/image/decoders.h"

namespace lionet {
namespace {

constexpr int32_t kWhiteLevel = 255;
constexpr int32_t kGreyStep = 0x010101;
// More than this many numbers or colours in one picture are no classes.
constexpr size_t kMostCodes = 4096;

bool IsGrey(int32_t colour) { return colour == (colour & 0xFF) * kGreyStep; }

void FindDistinct(Mask& mask) {
  std::set<int32_t> codes;
  int32_t last = -1;
  for (const int32_t code : mask.codes) {
    if (code != std::exchange(last, code)) codes.insert(code);
    if (codes.size() > kMostCodes) throw BadInput("it has over {} different values", kMostCodes);
  }
  mask.distinct.assign(codes.begin(), codes.end());
}

// Of 1 channel, RGB or RGBA. A grey level keeps all its 16 bits.
template <typename Sample>
Mask OfSamples(const Image& image, const std::vector<Sample>& samples) {
  constexpr int kExtraBits = 8 * sizeof(Sample) - 8;
  const auto channels = static_cast<size_t>(image.channels);
  Mask mask{image.width, image.height, Mask::kGrey,
            std::vector<int32_t>(samples.size() / channels)};
  const auto shows = [&](size_t i) {
    return channels < 4 || samples[4 * i + 3] > kWhite<Sample> / 2;
  };
  bool hides = false;
  bool is_black = true;
  for (size_t i = 0; i < mask.codes.size(); ++i) {
    const Sample* pixel = &samples[i * channels];
    hides |= !shows(i);
    if (!shows(i)) continue;
    if (channels > 1 && (pixel[0] != pixel[1] || pixel[0] != pixel[2])) mask.kind = Mask::kColour;
    mask.codes[i] = pixel[0];
    is_black &= pixel[0] == 0;
  }
  for (size_t i = 0; mask.kind == Mask::kColour && i < mask.codes.size(); ++i) {
    const Sample* pixel = &samples[i * channels];
    if (!shows(i)) continue;
    mask.codes[i] =
        (pixel[0] >> kExtraBits) << 16 | (pixel[1] >> kExtraBits) << 8 | pixel[2] >> kExtraBits;
  }
  // Black that is drawn on nothing is an object.
  for (size_t i = 0; mask.kind == Mask::kGrey && hides && is_black && i < mask.codes.size(); ++i) {
    mask.codes[i] = shows(i) ? kWhiteLevel : 0;
  }
  return mask;
}

Mask OfImage(const Image& image) {
  return std::visit([&](const auto& samples) { return OfSamples(image, samples); }, image.pixels);
}

// A palette of nothing but greys only packs a grey picture, unless it shows two places alike.
void ApplyPalette(std::vector<int32_t> palette, Mask& mask) {
  FindDistinct(mask);
  palette.resize(std::max<size_t>(palette.size(), mask.distinct.back() + 1));
  std::set<int32_t> shown;
  for (const int32_t place : mask.distinct) shown.insert(palette[place]);
  if (shown.size() == mask.distinct.size() && std::ranges::all_of(palette, IsGrey) &&
      std::ranges::max(palette) > 0) {
    for (int32_t& code : mask.codes) code = palette[code] & 0xFF;
    return;
  }
  mask.kind = Mask::kPalette;
  mask.palette = std::move(palette);
}

// A class covers areas, whereas blur only lines their edges. Visits the code of each pixel that its
// neighbours to the right and below share.
template <typename Visit>
void ForEachSolidPixel(const Mask& mask, const Visit& visit) {
  for (int64_t y = 0; y + 1 < mask.height; ++y) {
    const int32_t* row = &mask.codes[y * mask.width];
    for (int x = 0; x + 1 < mask.width; ++x) {
      if (row[x] == row[x + 1] && row[x] == row[x + mask.width]) visit(row[x]);
    }
  }
}

// Whether the greys between black and white are blur: shades just below white, as JPEG leaves, or
// several that hardly cover any area.
bool IsBlurred(const Mask& mask) {
  const auto count_in = [](const std::vector<int32_t>& codes, int32_t least, int32_t most) {
    return std::ranges::count_if(codes,
                                 [&](int32_t code) { return code >= least && code <= most; });
  };
  if (mask.distinct.back() > kWhiteLevel || count_in(mask.distinct, 128, 254) == 0) return false;
  if (count_in(mask.distinct, 240, 254) >= 3) return true;
  if (count_in(mask.distinct, 1, 254) < 3) return false;
  int64_t solid = 0;
  ForEachSolidPixel(mask, [&](int32_t code) { solid += code > 0 && code < kWhiteLevel ? 1 : 0; });
  return 5 * solid < count_in(mask.codes, 1, 254);
}

Error Blurred() {
  return BadInput(
      "its classes are blurred, as by JPEG or by smooth scaling, which only black and white "
      "survive");
}

void Sharpen(Mask& mask) {
  constexpr int64_t kToleratedOneIn = 100;
  // JPEG's noise parts equal pixels, so areas of grey are looked for in coarse steps.
  Mask coarse = mask;
  for (int32_t& code : coarse.codes) code = code >= 48 && code < 208 ? code / 32 : 0;
  int64_t grey = 0;
  ForEachSolidPixel(coarse, [&](int32_t code) { grey += code > 0 ? 1 : 0; });
  if (grey > std::max<int64_t>(4, std::ssize(mask.codes) / kToleratedOneIn)) throw Blurred();
  for (int32_t& code : mask.codes) code = code > kWhiteLevel / 2 ? kWhiteLevel : 0;
  FindDistinct(mask);
}

// Lossy formats tint their greys a little.
void DropTints(Mask& mask) {
  constexpr int32_t kMostTint = 8;
  const auto green = [](int32_t colour) { return colour >> 8 & 0xFF; };
  const auto is_tinted_grey = [&](int32_t colour) {
    return std::abs((colour >> 16) - green(colour)) <= kMostTint &&
           std::abs((colour & 0xFF) - green(colour)) <= kMostTint;
  };
  if (mask.distinct.back() < 0xF00000 || !std::ranges::all_of(mask.distinct, is_tinted_grey))
    return;
  std::ranges::transform(mask.codes, mask.codes.begin(), green);
  mask.kind = Mask::kGrey;
  FindDistinct(mask);
}

void CheckColoursAreSolid(const Mask& mask) {
  constexpr size_t kMostThinClasses = 8;
  if (mask.distinct.size() <= kMostThinClasses) return;
  std::set<int32_t> solid;
  int32_t last = -1;
  ForEachSolidPixel(mask, [&](int32_t code) {
    if (code != std::exchange(last, code)) solid.insert(code);
  });
  if (mask.distinct.size() > std::max(solid.size(), kMostThinClasses) + solid.size())
    throw Blurred();
}

}  // namespace

Mask DecodeMask(std::span<const uint8_t> bytes, int64_t max_pixels) {
  constexpr int kWholeSize = std::numeric_limits<int>::max();
  const std::string_view format = ImageFormat(bytes);
  Mask mask;
  if (format == "PNG") {
    std::vector<int32_t> palette;
    DecodedImage decoded = DecodePngPlaces({bytes, kWholeSize, max_pixels}, palette);
    TurnUpright(decoded.image, decoded.orientation);
    mask = OfImage(decoded.image);
    if (!palette.empty()) ApplyPalette(std::move(palette), mask);
  } else {
    mask = OfImage(DecodeImage(bytes, format == "JPEG" ? 1 : 3, kWholeSize, max_pixels));
  }
  FindDistinct(mask);
  if (mask.kind == Mask::kColour && format == "WebP") DropTints(mask);
  if (mask.kind == Mask::kColour) CheckColoursAreSolid(mask);
  if (mask.kind == Mask::kGrey && (format == "JPEG" || IsBlurred(mask))) Sharpen(mask);
  return mask;
}

Mask ReadMask(const std::filesystem::path& path) {
  const RandomAccessFile file(path);
  std::vector<uint8_t> bytes(static_cast<size_t>(std::min(file.Size(), kMaxImageFileBytes)));
  file.Read(0, bytes);
  try {
    return DecodeMask(bytes);
  } catch (const Error& error) {
    throw BadInput("{}: cannot read the mask: {}", file.name(), error.what());
  }
}

}  // namespace lionet
