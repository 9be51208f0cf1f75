// What the name of a file or folder tells of its format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lionet {

// With A to Z as a to z.
std::string Lowered(std::string_view text);

// In lower case, with its dot; or "".
std::string Ending(const std::filesystem::path& path);

// Whether it ends as the names of the images that Lionet reads do.
bool IsImageName(const std::filesystem::path& path);
// Whether it ends as those of other formats of pictures do.
bool IsUnreadImageName(const std::filesystem::path& path);
// Whether it ends as those of annotations, notes and scripts do, which often lie among images.
bool IsSideFileName(const std::filesystem::path& path);

// The backend that reads it, or "". It may look whether the path is a folder, and what is in it.
std::string BackendByName(const std::filesystem::path& path);

}  // namespace lionet
