#include "data/array/array_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <map>
#include <string_view>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/array/npz.h"
#include "data/file_kind.h"
#include "job/excerpt.h"

namespace lionet {
namespace {

constexpr size_t kMaxNpyHeaderBytes = size_t{1} << 16;

template <typename T, std::endian kOrder, typename To>
void DecodeAs(const uint8_t* bytes, std::span<To> numbers) {
  if (kOrder == std::endian::native || sizeof(T) == 1) {
    return ConvertNumbers<T, To>(bytes, numbers.size(), numbers.data());
  }
  for (size_t i = 0; i < numbers.size(); ++i) {
    std::array<uint8_t, sizeof(T)> swapped{};
    std::reverse_copy(bytes + i * sizeof(T), bytes + (i + 1) * sizeof(T), swapped.begin());
    ConvertNumbers<T, To>(swapped.data(), 1, &numbers[i]);
  }
}

template <typename T, std::endian kOrder>
constexpr NumberType TypeOf() {
  return {sizeof(T), !std::is_integral_v<T>, DecodeAs<T, kOrder, float>,
          DecodeAs<T, kOrder, double>};
}

template <std::endian kOrder>
const NumberType* FindInOrder(std::string_view name) {
  using Named = std::pair<std::string_view, NumberType>;
  static constexpr std::array<Named, 12> kTypes = {{{"b1", TypeOf<uint8_t, kOrder>()},
                                                    {"u1", TypeOf<uint8_t, kOrder>()},
                                                    {"i1", TypeOf<int8_t, kOrder>()},
                                                    {"u2", TypeOf<uint16_t, kOrder>()},
                                                    {"i2", TypeOf<int16_t, kOrder>()},
                                                    {"u4", TypeOf<uint32_t, kOrder>()},
                                                    {"i4", TypeOf<int32_t, kOrder>()},
                                                    {"u8", TypeOf<uint64_t, kOrder>()},
                                                    {"i8", TypeOf<int64_t, kOrder>()},
                                                    {"f2", TypeOf<Float16, kOrder>()},
                                                    {"f4", TypeOf<float, kOrder>()},
                                                    {"f8", TypeOf<double, kOrder>()}}};
  const auto* found = std::ranges::find(kTypes, name, &Named::first);
  return found == kTypes.end() ? nullptr : &found->second;
}

void ReadHeaderPart(InputStream& file, void* to, size_t bytes) {
  if (file.Read(to, bytes) < bytes) {
    throw BadInput("{}: the file is truncated inside its header", file.name());
  }
}

// A number of the header, of the type that NumPy names so.
int64_t ReadHeaderNumber(InputStream& file, const std::string& type_name) {
  const NumberType& type = *FindNumberType(type_name);
  std::array<uint8_t, sizeof(double)> bytes{};
  ReadHeaderPart(file, bytes.data(), type.bytes);
  return static_cast<int64_t>(type.Number(bytes.data()));
}

// What follows "'key':" in the dictionary, from after `open` up to `close`.
std::string_view Entry(const InputStream& file, std::string_view text, const std::string& key,
                       std::string_view open, std::string_view close) {
  size_t first = text.find("'" + key + "'");
  first = text.find_first_not_of(' ', std::min(text.find(':', first), text.size()) + 1);
  const size_t end = first < text.size() && text.substr(first).starts_with(open)
                         ? text.find_first_of(close, first + open.size())
                         : std::string_view::npos;
  if (end == std::string_view::npos) {
    throw BadInput("{}: its header has no plain '{}'. Save one array of numbers with numpy.save.",
                   file.name(), key);
  }
  return text.substr(first + open.size(), end - first - open.size());
}

Shape ParseSizes(const InputStream& file, std::string_view text) {
  Shape sizes;
  // Python 2 wrote an L after each.
  for (size_t at = 0; (at = text.find_first_not_of(", L", at)) < text.size();) {
    const auto result = std::from_chars(&text[at], text.data() + text.size(), sizes.emplace_back());
    if (result.ec != std::errc() || sizes.back() < 0) {
      throw BadInput("{}: its header is damaged: ({}) is no shape", file.name(), Excerpt(text, 40));
    }
    at = static_cast<size_t>(result.ptr - text.data());
  }
  if (sizes.empty()) throw BadInput("{}: it holds one number, and not an array", file.name());
  return sizes;
}

// After the first four bytes.
ArrayHeader ReadNpyHeader(InputStream& file) {
  std::array<uint8_t, 4> rest{};  // "PY", and the two numbers of the version.
  ReadHeaderPart(file, rest.data(), rest.size());
  const auto length = static_cast<size_t>(ReadHeaderNumber(file, rest[2] == 1 ? "<u2" : "<u4"));
  if (length > kMaxNpyHeaderBytes) {
    throw BadInput("{}: its header claims {}, past the limit of {}", file.name(),
                   FormatBytes(length), FormatBytes(kMaxNpyHeaderBytes));
  }
  std::string text(length, '\0');
  ReadHeaderPart(file, text.data(), text.size());
  const std::string type_name(Entry(file, text, "descr", "'", "'"));
  const NumberType* type = FindNumberType(type_name);
  if (type == nullptr) {
    throw BadInput("{}: its elements, of type '{}', are no real numbers. Save it as float32.",
                   file.name(), Excerpt(type_name, 20));
  }
  const Shape sizes = ParseSizes(file, Entry(file, text, "shape", "(", ")"));
  return {type, sizes.front(), Shape(sizes.begin() + 1, sizes.end()), true,
          Entry(file, text, "fortran_order", "", ", }") == "True"};
}

StoredBytes ToRowMajor(const StoredBytes& stored, const ArrayHeader& header) {
  Shape sizes = header.record;
  sizes.insert(sizes.begin(), header.records);
  std::vector<uint64_t> strides = {header.type->bytes};
  for (const int64_t size : sizes) strides.push_back(strides.back() * static_cast<uint64_t>(size));
  StoredBytes ordered;
  Shape place(sizes.size());
  for (uint64_t offset = 0; ordered.size() < stored.size();) {
    ordered.Append(stored.View(offset, header.type->bytes));
    for (size_t axis = sizes.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++place[axis] < sizes[axis]) break;
      place[axis] = 0;
      offset -= strides[axis + 1];
    }
  }
  return ordered;
}

}  // namespace

const NumberType* FindNumberType(const std::string& name) {
  if (name.empty()) return nullptr;
  return name.front() == '>' ? FindInOrder<std::endian::big>(name.substr(1))
                             : FindInOrder<std::endian::little>(name.substr(1));
}

bool IsNumpyName(const std::filesystem::path& path) {
  return UnzippedEnding(path) == ".npy" || UnzippedEnding(path) == ".npz";
}

double ArrayHeader::RecordSize() const {
  if (std::ranges::count(record, 0) > 0) return 0;
  double product = 1;
  for (const int64_t size : record) product *= static_cast<double>(size);
  return product;
}

ArrayHeader ReadArrayHeader(InputStream& file, const char* expected, const std::string& name) {
  static const std::map<char, std::string> kIdxTypes = {
      {0x08, ">u1"}, {0x09, ">i1"}, {0x0B, ">i2"}, {0x0C, ">i4"}, {0x0D, ">f4"}, {0x0E, ">f8"}};
  if (IsNpz(file.name())) file = OpenNpzArray(file.name(), name);
  std::string magic(4, '\0');
  const bool whole = file.Read(magic.data(), magic.size()) == magic.size();
  if (magic == "\x93NUM") return ReadNpyHeader(file);
  if (!whole || magic[0] != 0 || magic[1] != 0 || !kIdxTypes.contains(magic[2]) || magic[3] == 0) {
    throw BadInput("{}: this is not {} file. Check the path and store_conf's backend.", file.name(),
                   expected);
  }
  Shape sizes(static_cast<uint8_t>(magic[3]));
  for (int64_t& size : sizes) size = ReadHeaderNumber(file, ">u4");
  return {FindNumberType(kIdxTypes.at(magic[2])), sizes.front(),
          Shape(sizes.begin() + 1, sizes.end())};
}

StoredBytes ReadArrayBody(InputStream& file, const ArrayHeader& header, uint64_t held) {
  // No file is this large, and a double is exact below it.
  constexpr double kBeyondAnyFile = 0x1p53;
  const double record_bytes =
      std::min(header.RecordSize() * static_cast<double>(header.type->bytes), kBeyondAnyFile);
  if (record_bytes == 0) throw BadInput("{}: its records hold no values", file.name());
  const auto expected = static_cast<uint64_t>(
      std::min(record_bytes * static_cast<double>(header.records), kBeyondAnyFile));
  StoredBytes body(file, expected, held);
  if (body.size() < expected) {
    throw BadInput(
        "{}: the file is truncated in record {} of {} that its header promises. Fetch or write it "
        "again.",
        file.name(), body.size() / static_cast<uint64_t>(record_bytes) + 1, header.records);
  }
  if (body.size() > expected) {
    throw BadInput("{}: there is more data after the {} records that its header counts",
                   file.name(), header.records);
  }
  if (file.cut_short()) {
    throw BadInput("{}: the gzip file is truncated before its checksum. Fetch it again.",
                   file.name());
  }
  if (!header.column_major || header.record.empty()) return body;
  if (body.on_disk()) {
    throw BadInput(
        "{}: an array in Fortran's order is limited to {}. Save numpy.ascontiguousarray of it.",
        file.name(), FormatBytes(kSmallDataBytes));
  }
  return ToRowMajor(body, header);
}

std::string NpyHeader(const Shape& shape, const std::string& type) {
  constexpr std::string_view kMagic("\x93NUMPY\1\0", 8);
  constexpr size_t kPrefixBytes = kMagic.size() + 2;
  std::string text = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape) text += fmt::format("{}, ", size);
  text += ")}";
  text.resize(RoundUp(kPrefixBytes + text.size() + 1, 64) - kPrefixBytes, ' ');
  text.back() = '\n';
  return std::string(kMagic) + static_cast<char>(text.size() & 0xFF) +
         static_cast<char>(text.size() >> 8) + text;
}

}  // namespace lionet
