// Writing PNG files, through libpng.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "data/image/image.h"

namespace lionet {

// The bytes of a file, for a grey or RGB image. With a `palette`, of 256 colours as 0xRRGGBB, the
// one channel of 8 bits holds places in it.
std::string EncodePng(const Image& image, std::span<const uint32_t> palette = {});

// Whether the file starts as EncodePng's do, which name Lionet as their software.
bool IsOwnPng(const std::filesystem::path& path);

}  // namespace lionet
