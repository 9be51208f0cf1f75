// Format 1 is safetensors with these metadata entries, the checksums being 64-bit XXH3 in hex:
//   lionet.format        "1"
//   lionet.xxh3.<name>   of that tensor's bytes
//   lionet.xxh3          of all other metadata, and of the tensors' names and shapes
// None depends on the file's layout, so they survive a copy made by another tool.
#include "store/checkpoint.h"

#include <xxhash.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/fail.h"
#include "lionet/record.pb.h"
#include "store/foreign_weights.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

using Tensors = std::map<std::string, StoredTensor>;
using Metadata = std::map<std::string, std::string>;

constexpr const char* kFormatKey = "lionet.format";
constexpr const char* kFormat = "1";
constexpr const char* kChecksumKey = "lionet.xxh3";

std::string Checksum(const void* data, size_t bytes) {
  return fmt::format("{:016x}", XXH3_64bits(data, bytes));
}

std::string TensorChecksumKey(const std::string& name) { return kChecksumKey + ("." + name); }

std::string TensorChecksum(const StoredTensor& tensor) {
  return Checksum(tensor.values.data(), tensor.values.size() * sizeof(float));
}

std::string HeaderChecksum(const Tensors& tensors, const Metadata& metadata) {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey)
      text += fmt::format("{}:{}{}:{}", key.size(), key, value.size(), value);
  }
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{}:{}", name.size(), name);
    for (const int64_t size : tensor.shape) text += fmt::format("[{}]", size);
  }
  return Checksum(text.data(), text.size());
}

// Checks the format's own entries, and takes them out of the metadata.
void Verify(Checkpoint& checkpoint) {
  Metadata& metadata = checkpoint.metadata;
  if (!metadata.contains(kFormatKey) && !metadata.contains(kChecksumKey)) return;  // Not Lionet's.
  if (metadata.contains(kFormatKey) && metadata[kFormatKey] != kFormat) {
    throw BadInput("has format {}, and this Lionet reads format {}; use a newer Lionet",
                   metadata[kFormatKey], kFormat);
  }
  if (HeaderChecksum(checkpoint.tensors, metadata) != metadata[kChecksumKey]) {
    throw BadInput("is corrupt: its header does not match its checksum");
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (TensorChecksum(tensor) != metadata[TensorChecksumKey(name)]) {
      throw BadInput("is corrupt: '{}' does not match its checksum", name);
    }
    metadata.erase(TensorChecksumKey(name));
  }
  metadata.erase(kFormatKey);
  metadata.erase(kChecksumKey);
}

Checkpoint ReadSinga(std::istream& file) {
  BlobProtos blobs;
  if (!blobs.ParseFromIstream(&file) || blobs.name().empty() ||
      blobs.name_size() != blobs.blob_size()) {
    throw BadInput("is cut short, or is neither safetensors nor a SINGA checkpoint");
  }
  Checkpoint checkpoint;
  for (int i = 0; i < blobs.name_size(); ++i) {
    const BlobProto& blob = blobs.blob(i);
    const std::string name = blobs.name(i).substr(blobs.name(i).starts_with("0#") ? 2 : 0);
    const Shape shape(blob.shape().begin(), blob.shape().end());
    double count = 1;
    for (const int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 0));
    if (blob.data().empty() || count != blob.data_size()) {
      throw BadInput("is corrupt: '{}' has shape {} but {} values", name, ToString(shape),
                     blob.data_size());
    }
    checkpoint.tensors[name] = {shape, {blob.data().begin(), blob.data().end()}};
  }
  return checkpoint;
}

Checkpoint ReadEitherFormat(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  if (error) throw BadInput("cannot be read: {}", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw BadInput("cannot be read: {}", std::strerror(errno));

  if (path.extension() == ".safetensors" || StartsAsSafetensors(file)) {
    Checkpoint checkpoint = ReadSafetensors(file, bytes);
    Verify(checkpoint);
    return checkpoint;
  }
  // A SINGA worker that owns no parameter writes an empty step<N>-worker<W>.
  if (bytes == 0 && path.filename().string().find("-worker") != std::string::npos) return {};
  return ReadSinga(file);
}

}  // namespace

void WriteCheckpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  Metadata metadata = checkpoint.metadata;
  metadata[kFormatKey] = kFormat;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    metadata[TensorChecksumKey(name)] = TensorChecksum(tensor);
  }
  metadata[kChecksumKey] = HeaderChecksum(checkpoint.tensors, metadata);
  WriteSafetensors(path, checkpoint.tensors, metadata);
}

Checkpoint ReadCheckpoint(const std::filesystem::path& path) {
  try {
    return ReadEitherFormat(path);
  } catch (const Error& error) {
    throw BadInput("the checkpoint {} {}", path.string(),
                   DescribeForeignWeights(path).value_or(error.what()));
  }
}

Metadata ReadCheckpointMetadata(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  if (error) return {};
  std::ifstream file(path, std::ios::binary);
  if (!StartsAsSafetensors(file)) return {};
  try {
    const Metadata metadata = ReadSafetensors(file, bytes, true).metadata;
    return metadata.contains(kFormatKey) ? metadata : Metadata();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace lionet
