#include "store/safetensors.h"

#include <array>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "store/file.h"

namespace lionet {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 32 << 20;

// The name of the tensor in each range of bytes, which count from the end of the header.
using Layout = std::multimap<std::pair<uint64_t, uint64_t>, std::string>;

void CheckEntry(const std::string& name, const FileTensor& tensor, uint64_t begin, uint64_t end) {
  // A double neither overflows here nor, at any size that a file can have, rounds.
  auto bytes = static_cast<double>(ElementBytes(tensor.type));
  if (bytes == 0) {
    throw BadInput("holds '{}' as {}, which Lionet cannot read; save it as F32", name, tensor.type);
  }
  for (const int64_t size : tensor.shape) bytes *= size < 0 ? NAN : static_cast<double>(size);
  if (end < begin || bytes != static_cast<double>(end - begin)) {
    throw BadInput("is corrupt: '{}' has shape {} but lies in bytes {} to {}", name,
                   ToString(tensor.shape), begin, end);
  }
}

// With no gap and no overlap, reading allocates no more elements than the file has bytes.
void CheckLayout(const Layout& layout, uint64_t data_bytes) {
  uint64_t end = 0;
  for (const auto& [range, name] : layout) {
    if (range.first != end) {
      throw BadInput("is corrupt: '{}' starts at byte {}, not {}", name, range.first, end);
    }
    end = range.second;
  }
  if (end != data_bytes) {
    throw BadInput("is {}: its tensors need {} bytes and it has {}",
                   end > data_bytes ? "cut short" : "corrupt", end, data_bytes);
  }
}

std::string ReadHeader(const File& file, uint64_t file_bytes) {
  if (file_bytes < kLengthBytes) throw BadInput("is cut short: it has {} bytes", file_bytes);
  uint64_t bytes = 0;
  file.ReadAt(0, std::as_writable_bytes(std::span(&bytes, 1)));
  if (bytes > kMaxHeaderBytes) {
    throw BadInput("is corrupt, or not safetensors: its header claims {}, and the limit is {}",
                   FormatBytes(bytes), FormatBytes(kMaxHeaderBytes));
  }
  if (bytes > file_bytes - kLengthBytes) throw BadInput("is cut short inside its header");
  std::string header(bytes, '\0');
  file.ReadAt(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

}  // namespace

bool IsSafetensors(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  std::array<char, kLengthBytes + 1> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  // The upper half of the length, and the header's first character.
  return std::string_view(&start[4], 5) == std::string_view("\0\0\0\0{", 5);
}

TensorSource OpenSafetensors(const std::shared_ptr<const File>& file, uint64_t file_bytes) {
  const std::string text = ReadHeader(*file, file_bytes);
  const uint64_t start = kLengthBytes + text.size();
  TensorSource source;
  Layout layout;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
      if (name == kMetadataKey) {
        if (!json.is_null()) json.get_to(source.metadata);
        continue;
      }
      const auto [begin, end] = json.at("data_offsets").get<Layout::key_type>();
      const FileTensor tensor{json.at("shape").get<Shape>(), json.at("dtype").get<std::string>(),
                              file, start + begin};
      CheckEntry(name, tensor, begin, end);
      layout.emplace(std::pair(begin, end), name);
      if (end > begin) source.tensors[name] = tensor;
    }
  } catch (const Json::exception& error) {
    throw BadInput("is corrupt: its header is not that of safetensors ({:.200})", error.what());
  }
  CheckLayout(layout, file_bytes - start);
  return source;
}

std::string SafetensorsHeader(const std::filesystem::path& path, TensorSource& contents) {
  Json header = {{kMetadataKey, contents.metadata}};
  uint64_t end = 0;
  for (const uint64_t bytes : {8, 4, 2, 1}) {  // The widest first, so that all are aligned.
    for (auto& [name, tensor] : contents.tensors) {
      if (name == kMetadataKey) throw BadInput("a parameter cannot be named {}; rename it", name);
      if (ElementBytes(tensor.type) != bytes) continue;
      tensor.offset = end;
      end += ElementCount(tensor.shape) * bytes;
      header[name] = {
          {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {tensor.offset, end}}};
    }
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
  for (auto& entry : contents.tensors) entry.second.offset += kLengthBytes + length;
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

void WriteSafetensors(const std::filesystem::path& path,
                      const std::map<std::string, StoredTensor>& tensors,
                      const Metadata& metadata) {
  TensorSource contents{{}, metadata};
  std::vector<std::string_view> pieces(1);  // The first is for the header.
  for (const auto& [name, tensor] : tensors) {
    if (std::ssize(tensor.values) != ElementCount(tensor.shape)) {
      throw RunFailed("'{}' has shape {} but {} values", name, ToString(tensor.shape),
                      tensor.values.size());
    }
    contents.tensors[name].shape = tensor.shape;
    pieces.emplace_back(reinterpret_cast<const char*>(tensor.values.data()),
                        tensor.values.size() * sizeof(float));
  }
  const std::string header = SafetensorsHeader(path, contents);
  pieces[0] = header;
  ReplaceFile(path, pieces);
}

}  // namespace lionet
