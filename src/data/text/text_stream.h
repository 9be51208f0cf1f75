// A text file, gzipped or not, read block by block and converted to UTF-8.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "data/input_stream.h"

namespace lionet {

// What to tell the user after "... is not UTF-8. ".
inline constexpr const char* kEncodingAdvice =
    R"(Set `encoding`, such as "windows-1252" for a file from Excel, or save it as UTF-8.)";

// The text in Unicode's form NFD, in which an accent is one character and its letter another. Two
// spellings of one word, as Windows and macOS may give, are equal in it. Bad UTF-8 stays as it is.
std::string Decomposed(const std::string& text);

class TextStream {
 public:
  // `encoding` is a name that iconv knows. Without one, the bytes stay as they are.
  TextStream(const std::filesystem::path& path, std::string encoding);

  // The next block, without a byte-order mark. It is empty only at the end. Throws if the file is
  // cut short or is not in its encoding, and on UTF-16 if no encoding is given.
  std::string Next();

 private:
  std::string Converted(const std::string& bytes);

  InputStream file_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string unconverted_;  // The start of a character that the last block cut in two.
  int64_t line_ = 1;         // Of the next character to convert.
};

}  // namespace lionet
