// What the name of a file or folder tells of its format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lionet {

// With A to Z as a to z.
std::string Lowered(std::string_view text);

// Whether it ends as the names of JPEG and PNG files do, in either case.
bool IsImageName(const std::filesystem::path& path);

// The backend that reads it, or "". It may look whether the path is a folder, and what is in it.
std::string BackendByName(const std::filesystem::path& path);

}  // namespace lionet
