#include "data/text.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "data/input_stream.h"

namespace lionet {
namespace {

constexpr size_t kMaxTextFileBytes = size_t{1} << 30;

std::string ReadBytes(const std::filesystem::path& path, size_t limit, const char* too_long) {
  InputStream stream(path);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const size_t count = stream.Read(block.data(), block.size())) {
    if (bytes.size() + count > limit) throw BadInput("{}: {}", stream.name(), too_long);
    bytes.append(block.data(), count);
  }
  if (stream.cut_short()) throw BadInput("{}: the gzip file is cut short", stream.name());
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

}  // namespace

std::string ReadText(const std::filesystem::path& path) {
  constexpr const char* kTooLong =
      "the text is past the limit of 1 GiB; a file of token ids has none";
  std::error_code not_plain;
  if (const auto size = std::filesystem::file_size(path, not_plain);
      !not_plain && size > kMaxTextFileBytes) {
    throw BadInput("{}: {}", path.string(), kTooLong);
  }
  std::string text = ReadBytes(path, kMaxTextFileBytes, kTooLong);
  if (text.empty()) throw BadInput("{}: the text is empty", path.string());
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw BadInput("{}: the text is UTF-16; save it as UTF-8", path.string());
  }
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::string DistinctBytes(const std::string& text) {
  std::array<bool, 256> seen{};
  for (const unsigned char byte : text) seen[byte] = true;
  std::string bytes;
  for (size_t byte = 0; byte < seen.size(); ++byte) {
    if (seen[byte]) bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

std::string ReadVocabulary(const std::filesystem::path& path) {
  std::string bytes = ReadBytes(path, 1024, "a vocabulary lists each byte once, so at most 256");
  // The line end that an editor adds.
  for (const char end : {'\n', '\r'}) {
    if (bytes.ends_with(end) && std::ranges::count(bytes, end) > 1) bytes.pop_back();
  }
  if (bytes.empty()) throw BadInput("{}: the vocabulary is empty", path.string());
  for (const char byte : bytes) {
    if (std::ranges::count(bytes, byte) == 1) continue;
    throw BadInput(
        "{}: {} is listed twice; a vocabulary lists each byte once, with nothing between them",
        path.string(), DescribeByte(byte));
  }
  return bytes;
}

std::string DescribeByte(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= ' ' && code <= '~' ? fmt::format("'{}'", byte)
                                    : fmt::format("byte 0x{:02X}", code);
}

}  // namespace lionet
