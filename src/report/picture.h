// Pictures that lie in the page itself, as data URLs.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "report/html.h"

namespace lionet::report {

using Colour = std::array<uint8_t, 3>;

// "#1f77b4".
std::string CssColour(const Colour& colour);

struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<Colour> pixels{};  // Row after row.
};

// Of values in C,H,W order: the first three channels as red, green and blue, or else the first as
// grey. Values that are pixels, from 0 to 255, are shown as they are. Others are stretched from
// black to white.
Picture PictureOf(std::span<const float> values, int64_t channels, int64_t height, int64_t width,
                  bool are_pixels);

// Each adds an <img>, and returns it. A large photo is averaged down, and stored as a JPEG.
Element AddPhoto(Element parent, const Picture& picture, std::string_view description);
// A drawing keeps its very colours. One with a side above `longest` keeps every n-th pixel.
Element AddDrawing(Element parent, const Picture& picture, int64_t longest,
                   std::string_view description);

}  // namespace lionet::report
