#include "store/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "store/file.h"

namespace lionet {
namespace {

static_assert(std::endian::native == std::endian::little,
              "values are stored as they lie in memory");

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 32 << 20;

void ReadBytes(std::istream& file, void* to, size_t bytes) {
  if (!file.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes))) {
    throw BadInput("cannot be read to its end");
  }
}

template <typename T>
std::vector<float> ReadAsFloats(std::istream& file, size_t count) {
  std::vector<T> stored(count);
  ReadBytes(file, stored.data(), count * sizeof(T));
  if constexpr (std::is_same_v<T, float>) {
    return stored;
  } else {
    return std::vector<float>(stored.begin(), stored.end());
  }
}

struct NumberType {
  uint64_t bytes;
  std::vector<float> (*read)(std::istream& file, size_t count);
};

template <typename T>
constexpr NumberType kType = {sizeof(T), ReadAsFloats<T>};

// Where a tensor lies, counted from the end of the header.
struct Entry {
  std::string name;
  NumberType type;
  Shape shape;
  uint64_t begin;
  uint64_t end;
};

Entry ParseEntry(const std::string& name, const Json& json) {
  static const std::map<std::string, NumberType> kTypes = {
      {"F64", kType<double>},    {"F32", kType<float>},    {"F16", kType<Float16>},
      {"BF16", kType<Bfloat16>}, {"I64", kType<int64_t>},  {"I32", kType<int32_t>},
      {"I16", kType<int16_t>},   {"I8", kType<int8_t>},    {"U8", kType<uint8_t>},
      {"U16", kType<uint16_t>},  {"U32", kType<uint32_t>}, {"U64", kType<uint64_t>},
      {"BOOL", kType<uint8_t>}};
  const auto dtype = json.at("dtype").get<std::string>();
  if (!kTypes.contains(dtype)) {
    throw BadInput("holds '{}' as {}, which Lionet cannot read; save it as F32", name, dtype);
  }
  const Json& range = json.at("data_offsets");
  Entry entry{name, kTypes.at(dtype), json.at("shape").get<Shape>(), range.at(0).get<uint64_t>(),
              range.at(1).get<uint64_t>()};
  // A double neither overflows here nor, at any size that a file can have, rounds.
  auto bytes = static_cast<double>(entry.type.bytes);
  for (const int64_t size : entry.shape) bytes *= size < 0 ? NAN : static_cast<double>(size);
  if (entry.end < entry.begin || bytes != static_cast<double>(entry.end - entry.begin)) {
    throw BadInput("is corrupt: '{}' has shape {} but lies in bytes {} to {}", name,
                   ToString(entry.shape), entry.begin, entry.end);
  }
  return entry;
}

// With no gap and no overlap, reading allocates no more elements than the file has bytes.
void SortAndCheckLayout(std::vector<Entry>& entries, uint64_t data_bytes) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      throw BadInput("is corrupt: '{}' starts at byte {}, not {}", entry.name, entry.begin, end);
    }
    end = entry.end;
  }
  if (end != data_bytes) {
    throw BadInput("is {}: its tensors need {} bytes and it has {}",
                   end > data_bytes ? "cut short" : "corrupt", end, data_bytes);
  }
}

std::string ReadHeader(std::istream& file, uint64_t file_bytes) {
  if (file_bytes < kLengthBytes) throw BadInput("is cut short: it has {} bytes", file_bytes);
  uint64_t bytes = 0;
  ReadBytes(file, &bytes, kLengthBytes);
  if (bytes > kMaxHeaderBytes) {
    throw BadInput("is corrupt, or not safetensors: its header claims {}, and the limit is {}",
                   FormatBytes(bytes), FormatBytes(kMaxHeaderBytes));
  }
  if (bytes > file_bytes - kLengthBytes) throw BadInput("is cut short inside its header");
  std::string header(bytes, '\0');
  ReadBytes(file, header.data(), header.size());
  return header;
}

}  // namespace

bool StartsAsSafetensors(std::istream& file) {
  std::array<char, kLengthBytes + 1> start{};
  file.read(start.data(), start.size());
  file.clear();
  file.seekg(0);
  // The upper half of the length, and the header's first character.
  return std::string_view(&start[4], 5) == std::string_view("\0\0\0\0{", 5);
}

Checkpoint ReadSafetensors(std::istream& file, uint64_t file_bytes, bool only_metadata) {
  const std::string text = ReadHeader(file, file_bytes);
  Checkpoint checkpoint;
  std::vector<Entry> entries;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
      if (name != kMetadataKey) {
        entries.push_back(ParseEntry(name, json));
      } else if (!json.is_null()) {
        json.get_to(checkpoint.metadata);
      }
    }
  } catch (const Json::exception& error) {
    throw BadInput("is corrupt: its header is not that of safetensors ({:.200})", error.what());
  }
  if (only_metadata) return checkpoint;
  SortAndCheckLayout(entries, file_bytes - kLengthBytes - text.size());
  for (const Entry& entry : entries) {
    const uint64_t count = (entry.end - entry.begin) / entry.type.bytes;
    if (count > std::numeric_limits<ptrdiff_t>::max() / sizeof(double)) {
      throw BadInput("holds '{}', which is too large for this machine's addresses", entry.name);
    }
    if (count > 0) checkpoint.tensors[entry.name] = {entry.shape, entry.type.read(file, count)};
  }
  return checkpoint;
}

void WriteSafetensors(const std::filesystem::path& path,
                      const std::map<std::string, StoredTensor>& tensors,
                      const std::map<std::string, std::string>& metadata) {
  Json header = {{kMetadataKey, metadata}};
  std::vector<std::string_view> pieces(2);  // The first two are for the length and the header.
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey) throw BadInput("a parameter cannot be named {}; rename it", name);
    if (std::ssize(tensor.values) != ElementCount(tensor.shape)) {
      throw RunFailed("'{}' has shape {} but {} values", name, ToString(tensor.shape),
                      tensor.values.size());
    }
    const size_t bytes = tensor.values.size() * sizeof(float);
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + bytes}}};
    pieces.emplace_back(reinterpret_cast<const char*>(tensor.values.data()), bytes);
    offset += bytes;
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw BadInput("cannot write {}: a name or the job is not UTF-8 text", path.string());
  }
  text.resize(RoundUp(text.size(), 8), ' ');  // So that a reader may map the values in place.
  const uint64_t length = text.size();
  if (length > kMaxHeaderBytes) {
    throw BadInput("cannot write {}: its names and job take {}, and the limit is {}", path.string(),
                   FormatBytes(length), FormatBytes(kMaxHeaderBytes));
  }
  pieces[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  pieces[1] = text;
  ReplaceFile(path, pieces);
}

}  // namespace lionet
