// Texts for character models: their bytes, and the vocabulary that numbers them.
#pragma once

#include <filesystem>
#include <string>

namespace lionet {

// The bytes of a text file, gzipped or not, without a byte-order mark and with CRLF as LF.
std::string ReadText(const std::filesystem::path& path);

// The distinct bytes of a text, in rising order.
std::string DistinctBytes(const std::string& text);

// The bytes of a vocabulary file, which must be distinct.
std::string ReadVocabulary(const std::filesystem::path& path);

// For messages: "'a'", "byte 0x0A".
std::string DescribeByte(char byte);

}  // namespace lionet
