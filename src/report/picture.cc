#include "report/picture.h"

#include <fmt/core.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace lionet::report {
namespace {

// Up to this side a picture is shown as the squares of its pixels, and is stored without loss.
constexpr int64_t kLongestBlocky = 96;
constexpr int64_t kLongestPhoto = 320;
constexpr int kJpegQuality = 88;

// RFC 4648.
std::string Base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t bits = 0;
    for (size_t i = 0; i < count; ++i) bits |= static_cast<uint8_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

// Each pixel of the result stands for a square of the picture: as its mean, or as its first.
Picture Shrunk(const Picture& picture, int64_t longest, bool averages) {
  const int64_t factor = CeilDiv(std::max(picture.height, picture.width), longest);
  const int64_t side = averages ? factor : 1;
  Picture small{CeilDiv(picture.height, factor), CeilDiv(picture.width, factor)};
  for (int64_t top = 0; top < picture.height; top += factor) {
    for (int64_t left = 0; left < picture.width; left += factor) {
      std::array<int64_t, 3> sum{};
      int64_t count = 0;
      for (int64_t y = top; y < std::min(top + side, picture.height); ++y) {
        for (int64_t x = left; x < std::min(left + side, picture.width); ++x, ++count) {
          for (size_t c = 0; c < 3; ++c) sum[c] += picture.pixels[y * picture.width + x][c];
        }
      }
      Colour& mean = small.pixels.emplace_back();
      for (size_t c = 0; c < 3; ++c) mean[c] = (sum[c] + count / 2) / count;
    }
  }
  return small;
}

Element AddImage(Element parent, const Picture& picture, bool exact, std::string_view description) {
  std::string file;
  const auto append = [](void* context, void* bytes, int size) {
    static_cast<std::string*>(context)->append(static_cast<const char*>(bytes), size);
  };
  const auto width = static_cast<int>(picture.width);
  const auto height = static_cast<int>(picture.height);
  const void* pixels = picture.pixels.data();
  const int written =
      exact ? stbi_write_png_to_func(append, &file, width, height, 3, pixels, 0)
            : stbi_write_jpg_to_func(append, &file, width, height, 3, pixels, kJpegQuality);
  if (written == 0) throw RunFailed("cannot encode a picture of {}x{} pixels", width, height);
  return parent.Add("img", exact ? "pixels" : "")
      .Set("alt", description)
      .Set("src", fmt::format("data:image/{};base64,{}", exact ? "png" : "jpeg", Base64(file)));
}

}  // namespace

std::string CssColour(const Colour& colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", colour[0], colour[1], colour[2]);
}

Picture PictureOf(std::span<const float> values, int64_t channels, int64_t height, int64_t width,
                  bool are_pixels) {
  const int64_t area = height * width;
  const bool coloured = channels >= 3;
  const auto [least, most] = std::ranges::minmax(values.first(coloured ? 3 * area : area));
  const double black = are_pixels ? 0 : least;
  const double span = are_pixels ? 255 : most - black;
  Picture picture{height, width, std::vector<Colour>(area)};
  for (int64_t i = 0; i < area; ++i) {
    for (int c = 0; c < 3; ++c) {
      const double level = span > 0 ? (values[(coloured ? c * area : 0) + i] - black) / span : 0;
      picture.pixels[i][c] = std::lround(255 * std::clamp(level, 0.0, 1.0));
    }
  }
  return picture;
}

Element AddPhoto(Element parent, const Picture& picture, std::string_view description) {
  const bool blocky = std::max(picture.height, picture.width) <= kLongestBlocky;
  return AddImage(parent, Shrunk(picture, kLongestPhoto, true), blocky, description);
}

Element AddDrawing(Element parent, const Picture& picture, int64_t longest,
                   std::string_view description) {
  return AddImage(parent, Shrunk(picture, longest, false), true, description);
}

}  // namespace lionet::report
