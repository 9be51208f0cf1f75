// Texts for character models: their bytes, and the vocabulary that numbers them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace lionet {

// Visits a text file, gzipped or not, block by block: without a byte-order mark, and with CRLF as
// LF. With an `encoding`, the text is converted from it to UTF-8.
void ForEachTextBlock(const std::filesystem::path& path,
                      const std::function<void(std::string_view)>& visit,
                      const std::string& encoding = "");

// The distinct bytes of a text file, in rising order.
std::string DistinctBytes(const std::filesystem::path& path, const std::string& encoding = "");

// The bytes of a vocabulary file, which must be distinct.
std::string ReadVocabulary(const std::filesystem::path& path);

// For messages: "'a'", "byte 0x0A".
std::string DescribeByte(char byte);

}  // namespace lionet
