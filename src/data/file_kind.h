// What the name of a file or folder tells of its format.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lionet {

// With A to Z as a to z.
std::string Lowered(std::string_view text);

// In lower case, with its dot; or "".
std::string Ending(const std::filesystem::path& path);
// The same, before any ".gz".
std::string UnzippedEnding(const std::filesystem::path& path);

// Whether it ends as the names of the images that Lionet reads do.
bool IsImageName(const std::filesystem::path& path);
// Whether it ends as those of other formats of pictures do.
bool IsUnreadImageName(const std::filesystem::path& path);
// Whether it ends as those of annotations, notes and scripts do, which often lie among images.
bool IsSideFileName(const std::filesystem::path& path);

// The endings of all pictures, whether or not Lionet reads them.
std::vector<std::string> PictureEndings();

}  // namespace lionet
