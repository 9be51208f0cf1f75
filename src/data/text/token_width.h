// Telling when a kCharRNN's file holds something other than its `tokens` says. A file of ids has
// no header, so it can be read in any width without an error.
#pragma once

#include <string>

#include "lionet/reader.h"

namespace lionet {

// What the start of the file shows to be wrong, with the cure; or "".
std::string TokenWidthMistake(const ReaderRequest& request);

}  // namespace lionet
