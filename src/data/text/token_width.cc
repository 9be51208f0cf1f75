#include "data/text/token_width.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "data/array/array_file.h"
#include "data/input_stream.h"

namespace lionet {
namespace {

constexpr size_t kSampleBytes = size_t{1} << 18;
constexpr int64_t kFewestBytes = 32;  // That are not 0. Fewer may show any pattern by chance.

// The largest 16-bit number at each of the four places in 8 bytes.
std::array<int, 4> LargestByPlace(std::string_view bytes) {
  std::array<int, 4> largest{};
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const int number = static_cast<uint8_t>(bytes[i]) + 256 * static_cast<uint8_t>(bytes[i + 1]);
    largest[i / 2 % 4] = std::max(largest[i / 2 % 4], number);
  }
  return largest;
}

// The bits of an id, or 0 if the sample does not tell. Ids of 16 bits are as large at odd places as
// at even ones. The upper half of a wider id is 0, or below 16 for a million words.
int EvidentBits(std::string_view bytes) {
  const std::array<int, 4> largest = LargestByPlace(bytes);
  const int lower = std::max(largest[0], largest[2]);
  const int upper = std::max(largest[1], largest[3]);
  if (lower > 0 && (upper == 0 || (upper < 16 && lower >= 256))) {
    return largest[2] == 0 && largest[3] == 0 ? 64 : 32;
  }
  return upper > 0 && 4 * upper >= lower ? 16 : 0;
}

// What the file is, if its first bytes are those of a format with a header.
const char* Container(std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return "NumPy's header. Give it a name that ends in .npy";
  if (bytes.starts_with("PK\3\4")) {
    return "the header of a zip archive, such as a .pt or a .npz. Save the ids as a .npy";
  }
  // The numbers 20240520 and 20240801.
  if (bytes.starts_with("\x88\xD8\x34\x01") || bytes.starts_with("\xA1\xD9\x34\x01")) {
    return "llm.c's header. Cut it off with `tail -c +1025`";
  }
  return nullptr;
}

bool IsControl(unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); }

}  // namespace

std::string TokenWidthMistake(const std::filesystem::path& path, const StoreProto& conf) {
  const bool as_text = conf.tokens() == StoreProto::kBytes;
  if (IsNumpyName(path) || (as_text && !conf.encoding().empty())) return "";
  RefusePipe(path);
  InputStream file(path);
  std::string bytes(kSampleBytes, '\0');
  bytes.resize(file.Read(bytes.data(), bytes.size()));
  if (const char* container = Container(bytes)) {
    return fmt::format("{}: the file starts with {}", file.name(), container);
  }
  const int64_t zeros = std::ranges::count(bytes, '\0');
  if (std::ssize(bytes) - zeros < kFewestBytes) return "";
  if (as_text) {
    if (100 * zeros <= std::ssize(bytes)) return "";
    return fmt::format(
        "{}: the file is read as text, but has many zero bytes. For token ids set `tokens` to "
        R"(kUint16 or kUint32, and for UTF-16 set `encoding: "utf-16le"`)",
        file.name());
  }
  const std::string reading = fmt::format("{}: the file is read as `tokens: {}`, but", file.name(),
                                          StoreProto::Tokens_Name(conf.tokens()));
  // Of random ids, one byte in ten is a control character.
  if (std::ssize(bytes) >= 3 * kFewestBytes && std::ranges::none_of(bytes, IsControl)) {
    return reading + " it is a text. Leave `tokens` out, or write the ids in binary";
  }
  const int bits = EvidentBits(bytes);
  if (bits == 0 || bits == (conf.tokens() == StoreProto::kUint16 ? 16 : 32)) return "";
  return fmt::format("{} its ids have a width of {} bits. {}", reading, bits,
                     bits == 64 ? "Save them as a .npy, or in 16 or 32 bits"
                                : fmt::format("Set `tokens: kUint{}`", bits));
}

}  // namespace lionet
