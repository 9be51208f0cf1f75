// Checkpoints: named tensors in a safetensors file, in a folder (checkpoint_folder.h), or in
// SINGA's own format. Parameters have their names in the job; all else has a name that starts with
// "state/".
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "store/frozen_files.h"
#include "store/tensor_source.h"

namespace lionet {

// Opens safetensors, Lionet's or another tool's, or SINGA's BlobProtos, less each name's "0#", and
// scans the tensors. The metadata lacks the format version and the checksums, and SINGA's files
// have none. Throws, naming the file, if it is missing, cut short, corrupt or of a newer format.
// Of another tool's format, the error says what it is and how to convert it.
TensorSource OpenTensors(const std::filesystem::path& path);
// From the header alone. Empty unless that is sound, and Lionet wrote it.
Metadata ReadCheckpointMetadata(const std::filesystem::path& path);

// A checkpoint that any threads and processes fill in, in any order. Its values start as zeros.
class CheckpointDraft {
 public:
  // Takes the names and shapes of `contents`, and its metadata. It becomes a folder if some are
  // `frozen` and all take over 2 GiB as float32, or over $LIONET_WHOLE_CHECKPOINT_BYTES. `path` is
  // the checkpoint that it replaces, of either form, or else the name that it would have as a file.
  CheckpointDraft(const std::filesystem::path& path, TensorSource contents,
                  const std::set<std::string>& frozen = {});

  // Those that are to be filled in, which in a folder the frozen ones are not.
  const FileTensors& tensors() const { return contents_.tensors; }
  // Gives a folder its frozen tensors: from `stored` or, where that lacks one, from `values`.
  void AddFrozen(const FileTensors& stored, const ValuesByName& values);
  // Reads back what has been written, for its checksums and to see which tensors are finite.
  void Scan() { lionet::Scan(contents_.tensors); }
  // After those two. It is whole and on disk before it has its name.
  void Commit();

  const std::filesystem::path& path() const { return path_; }
  const FileTensors& frozen() const { return frozen_; }
  FileTensors AllTensors() const;

 private:
  std::string Header();

  std::filesystem::path replaced_;
  std::filesystem::path path_;
  TensorSource contents_;
  FileTensors frozen_;
  std::optional<UnfinishedFolder> folder_;
  std::unique_ptr<UnfinishedFile> file_;
};

// Writes a checkpoint with the same tensors and metadata as `source`, a range at a time. It shares
// the frozen files of a folder.
void CopyCheckpoint(const TensorSource& source, const std::filesystem::path& path);

// A checkpoint in memory, for the commands that make or change weights themselves.
struct StoredTensor {
  Shape shape;
  std::vector<float> values;
};

struct Checkpoint {
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
};

Checkpoint ReadCheckpoint(const TensorSource& source);
inline Checkpoint ReadCheckpoint(const std::filesystem::path& path) {
  return ReadCheckpoint(OpenTensors(path));
}
void WriteCheckpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

}  // namespace lionet
