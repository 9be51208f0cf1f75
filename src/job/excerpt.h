// Quoting a user's text in a message.
#pragma once

#include <string>
#include <string_view>

namespace lionet {

// The start of `text`, short enough for one line, with control characters as '?'.
inline std::string Excerpt(std::string_view text, size_t limit = 100) {
  std::string excerpt(text.substr(0, limit));
  for (char& letter : excerpt) {
    if (static_cast<unsigned char>(letter) < ' ') letter = '?';
  }
  return text.size() > limit ? excerpt + "..." : excerpt;
}

}  // namespace lionet
