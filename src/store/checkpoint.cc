// Format 1 is safetensors with these metadata entries, the checksums being 64-bit XXH3 in hex:
//   lionet.format        "1"
//   lionet.xxh3.<name>   of that tensor's bytes
//   lionet.xxh3          of all other metadata, and of the tensors' names and shapes
// None depends on the file's layout, so they survive a copy made by another tool.
//
// Format 2 is the state file of a folder. It is the same, with "2" and one more entry:
//   lionet.frozen        of the index of the frozen tensors, which lies beside it
#include "store/checkpoint.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/fail.h"
#include "lionet/record.pb.h"
#include "store/foreign_weights.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

constexpr const char* kFormatKey = "lionet.format";
constexpr const char* kFileFormat = "1";
constexpr const char* kFolderFormat = "2";
constexpr const char* kFrozenKey = "lionet.frozen";
constexpr const char* kChecksumKey = "lionet.xxh3";

std::string Hex(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

std::string TensorChecksumKey(const std::string& name) { return kChecksumKey + ("." + name); }

std::string HeaderChecksum(const FileTensors& tensors, const Metadata& metadata) {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey)
      text += fmt::format("{}:{}{}:{}", key.size(), key, value.size(), value);
  }
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{}:{}", name.size(), name);
    for (const int64_t size : tensor.shape) text += fmt::format("[{}]", size);
  }
  return Hex(XXH3_64bits(text.data(), text.size()));
}

// The metadata, with the format's own entries.
Metadata WithChecksums(const TensorSource& contents) {
  Metadata metadata = contents.metadata;
  metadata[kFormatKey] = metadata.contains(kFrozenKey) ? kFolderFormat : kFileFormat;
  for (const auto& [name, tensor] : contents.tensors) {
    metadata[TensorChecksumKey(name)] = Hex(tensor.checksum);
  }
  metadata[kChecksumKey] = HeaderChecksum(contents.tensors, metadata);
  return metadata;
}

// Checks the format's own entries, and takes them out of the metadata.
void Verify(TensorSource& checkpoint, bool values_too) {
  Metadata& metadata = checkpoint.metadata;
  if (!metadata.contains(kFormatKey) && !metadata.contains(kChecksumKey)) return;  // Not Lionet's.
  if (metadata.contains(kFormatKey) && metadata[kFormatKey] != kFileFormat &&
      metadata[kFormatKey] != kFolderFormat) {
    throw BadInput("has format {}, and this Lionet reads formats {} and {}; use a newer Lionet",
                   metadata[kFormatKey], kFileFormat, kFolderFormat);
  }
  if (HeaderChecksum(checkpoint.tensors, metadata) != metadata[kChecksumKey]) {
    throw BadInput("is corrupt: its header does not match its checksum");
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (values_too && Hex(tensor.checksum) != metadata[TensorChecksumKey(name)]) {
      throw BadInput("is corrupt: '{}' does not match its checksum", name);
    }
    metadata.erase(TensorChecksumKey(name));
  }
  metadata.erase(kFormatKey);
  metadata.erase(kChecksumKey);
  metadata.erase(kFrozenKey);
}

// Protobuf gives the values in no fixed place, so they are copied to a file in memory.
TensorSource OpenSinga(const std::filesystem::path& path, std::istream& file) {
  BlobProtos blobs;
  if (!blobs.ParseFromIstream(&file) || blobs.name().empty() ||
      blobs.name_size() != blobs.blob_size()) {
    throw BadInput("is cut short, or is neither safetensors nor a SINGA checkpoint");
  }
  TensorSource checkpoint;
  const auto copy = std::make_shared<const File>(File::InMemory(path));
  uint64_t offset = 0;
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
    const auto bytes = std::as_bytes(std::span(blob.data().data(), blob.data_size()));
    copy->WriteAt(offset, bytes);
    checkpoint.tensors[name] = {shape, "F32", copy, offset};
    offset += bytes.size();
  }
  return checkpoint;
}

TensorSource OpenEitherFormat(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  if (error) throw BadInput("cannot be read: {}", error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw BadInput("cannot be read: {}", std::strerror(errno));

  if (path.extension() == ".safetensors" || IsSafetensors(path)) {
    return OpenSafetensors(std::make_shared<const File>(path, O_RDONLY), bytes);
  }
  // A SINGA worker that owns no parameter writes an empty step<N>-worker<W>.
  if (bytes == 0 && path.filename().string().find("-worker") != std::string::npos) return {};
  return OpenSinga(path, file);
}

// The most that a checkpoint with frozen weights takes as one file. Tests lower it.
uint64_t WholeCheckpointBytes() {
  const char* setting = std::getenv("LIONET_WHOLE_CHECKPOINT_BYTES");
  return setting == nullptr ? uint64_t{2} << 30 : std::strtoull(setting, nullptr, 10);
}

uint64_t BytesAsFloats(const FileTensors& tensors) {
  uint64_t bytes = 0;
  for (const auto& entry : tensors) bytes += ElementCount(entry.second.shape) * sizeof(float);
  return bytes;
}

}  // namespace

TensorSource OpenTensors(const std::filesystem::path& path) {
  const std::filesystem::path file = StateFileOf(path);
  try {
    TensorSource source = OpenEitherFormat(file);
    Scan(source.tensors);
    const Metadata metadata = source.metadata;
    Verify(source, true);
    if (metadata.contains(kFrozenKey)) {
      std::error_code absent;
      const bool is_link = file == path && std::filesystem::is_symlink(file, absent);
      source.tensors.merge(OpenFrozenTensors(
          (is_link ? std::filesystem::canonical(file, absent) : file).parent_path(),
          metadata.at(kFrozenKey)));
    }
    return source;
  } catch (const Error& error) {
    throw BadInput("the checkpoint {} {}", path.string(),
                   DescribeForeignWeights(file).value_or(error.what()));
  }
}

Metadata ReadCheckpointMetadata(const std::filesystem::path& path) {
  const std::filesystem::path file = StateFileOf(path);
  if (!IsSafetensors(file)) return {};
  try {
    TensorSource source = OpenEitherFormat(file);
    if (!source.metadata.contains(kFormatKey)) return {};
    Verify(source, false);
    return source.metadata;
  } catch (const Error&) {
    return {};
  }
}

// Checksums have a fixed length, so the header's size, and every offset, is known before they are.
CheckpointDraft::CheckpointDraft(const std::filesystem::path& path, TensorSource contents,
                                 const std::set<std::string>& frozen)
    : replaced_(path), path_(path), contents_(std::move(contents)) {
  if (!frozen.empty() && BytesAsFloats(tensors()) > WholeCheckpointBytes()) {
    folder_.emplace(path_.replace_extension());
    for (const std::string& name : frozen) frozen_.insert(contents_.tensors.extract(name));
    contents_.metadata[kFrozenKey] = Hex(0);
  } else if (IsCheckpointFolder(path)) {
    path_ += ".safetensors";
  }
  file_ = std::make_unique<UnfinishedFile>(folder_ ? folder_->path() / kStateFile : path_);
  for (auto& [name, tensor] : contents_.tensors) tensor = {tensor.shape, "F32", file_->file()};
  file_->file()->Resize(Header().size() + BytesAsFloats(tensors()));
}

void CheckpointDraft::AddFrozen(const FileTensors& stored, const ValuesByName& values) {
  if (!folder_) return;
  for (auto& [name, tensor] : frozen_) {
    Shape shape = tensor.shape;  // A file may have it in another that fits.
    tensor = stored.contains(name) ? stored.at(name) : FileTensor();
    tensor.shape = std::move(shape);
  }
  frozen_ = AddFrozenFiles(*folder_, frozen_, values);
  contents_.metadata[kFrozenKey] = AddFrozenIndex(*folder_, frozen_);
}

FileTensors CheckpointDraft::AllTensors() const {
  FileTensors all = tensors();
  all.insert(frozen_.begin(), frozen_.end());
  return all;
}

std::string CheckpointDraft::Header() {
  TensorSource marked{contents_.tensors, WithChecksums(contents_)};
  std::string header = SafetensorsHeader(path_, marked);
  contents_.tensors = std::move(marked.tensors);
  return header;
}

void CheckpointDraft::Commit() {
  file_->file()->Write(Header());
  file_->Commit();
  if (folder_) {
    folder_->Commit();
    const auto moved = std::make_shared<const File>(file_->file()->Reopen(path_ / kStateFile));
    for (auto& entry : contents_.tensors) entry.second.file = moved;
  }
  if (replaced_ != path_) RemoveCheckpoint(replaced_);
}

void CopyCheckpoint(const TensorSource& source, const std::filesystem::path& path) {
  std::set<std::string> frozen;
  for (const auto& [name, tensor] : source.tensors) {
    if (IsFrozenFile(tensor.file->path())) frozen.insert(name);
  }
  CheckpointDraft draft(path, source, frozen);
  draft.AddFrozen(source.tensors, nullptr);
  for (const auto& [name, tensor] : draft.tensors()) {
    tensor.Fill(std::bind_front(&FileTensor::Read, &source.tensors.at(name)));
  }
  draft.Scan();
  draft.Commit();
}

Checkpoint ReadCheckpoint(const TensorSource& source) {
  Checkpoint checkpoint{{}, source.metadata};
  for (const auto& [name, tensor] : source.tensors) {
    StoredTensor& stored = checkpoint.tensors[name];
    stored = {tensor.shape, std::vector<float>(ElementCount(tensor.shape))};
    tensor.Read(0, stored.values);
  }
  return checkpoint;
}

void WriteCheckpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  TensorSource contents{{}, checkpoint.metadata};
  for (const auto& [name, tensor] : checkpoint.tensors) {
    contents.tensors[name] = {
        .shape = tensor.shape,
        .checksum = XXH3_64bits(tensor.values.data(), tensor.values.size() * sizeof(float))};
  }
  WriteSafetensors(path, checkpoint.tensors, WithChecksums(contents));
}

}  // namespace lionet
