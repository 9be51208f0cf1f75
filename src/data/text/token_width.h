// Telling when a text input's file holds something other than its `tokens` says. A file of ids has
// no header, so it can be read in any width without an error.
#pragma once

#include <filesystem>
#include <string>

#include "lionet/input.pb.h"

namespace lionet {

// What the start of the file shows to be wrong, with the cure; or "".
std::string TokenWidthMistake(const std::filesystem::path& path, const StoreProto& conf);

}  // namespace lionet
