#include "data/text/text.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "data/text/text_stream.h"

namespace lionet {

void ForEachTextBlock(const std::filesystem::path& path,
                      const std::function<void(std::string_view)>& visit,
                      const std::string& encoding) {
  RefusePipe(path);
  TextStream stream(path, encoding);
  std::string block = stream.Next();
  if (block.empty()) throw BadInput("{}: the text is empty", path.string());
  while (!block.empty()) {
    std::string next = stream.Next();
    size_t kept = 0;
    for (size_t i = 0; i < block.size(); ++i) {
      if (block[i] != '\r' || (i + 1 < block.size() ? block[i + 1] : next[0]) != '\n') {
        block[kept++] = block[i];
      }
    }
    visit({block.data(), kept});
    block = std::move(next);
  }
}

std::string DistinctBytes(const std::filesystem::path& path, const std::string& encoding) {
  std::array<bool, 256> seen{};
  const auto note = [&](std::string_view block) {
    for (const unsigned char byte : block) seen[byte] = true;
  };
  ForEachTextBlock(path, note, encoding);
  std::string bytes;
  for (size_t byte = 0; byte < seen.size(); ++byte) {
    if (seen[byte]) bytes.push_back(static_cast<char>(byte));
  }
  return bytes;
}

std::string ReadVocabulary(const std::filesystem::path& path) {
  constexpr size_t kTooMany = 1024;
  std::string bytes = TextStream(path, "").Next();
  if (bytes.size() >= kTooMany) {
    throw BadInput("{}: a vocabulary lists each byte once, so at most 256", path.string());
  }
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
