// A large checkpoint with frozen weights is a folder, so that those are not written again and
// again:
//
//   state.safetensors     all other tensors, and the metadata
//   frozen-<hash>.json    where each frozen tensor lies, with its type, shape and checksum
//   frozen-<hash>-<name>  a file that the job took frozen tensors from, which shares that one's
//   bytes
//
// A folder refers to nothing outside itself. It is the file system that counts who else uses the
// bytes, so any checkpoint, and the original, may be moved or removed alone. This file has the
// names; frozen_files.h has what is in the frozen files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "store/file.h"

namespace lionet {

inline constexpr const char* kStateFile = "state.safetensors";
inline constexpr std::string_view kFrozenPrefix = "frozen-";
inline constexpr size_t kHashDigits = 16;

bool IsCheckpointFolder(const std::filesystem::path& path);
// Whether it has the name of a folder's frozen file or index.
bool IsFrozenFile(const std::filesystem::path& path);

// <folder>/<name> if that is a checkpoint, and else <folder>/<name>.safetensors, there or not.
std::filesystem::path CheckpointIn(const std::filesystem::path& folder, const std::string& name);

// These take a checkpoint of either form.

// The file with its metadata.
std::filesystem::path StateFileOf(const std::filesystem::path& checkpoint);
// All its files, with that one last.
std::vector<File> OpenFilesOf(const std::filesystem::path& checkpoint);
// What a user has put into a folder stays. Of a symbolic link, only the link goes.
void RemoveCheckpoint(const std::filesystem::path& checkpoint);
// A copy, byte for byte, whether or not it is sound.
void DuplicateCheckpoint(const std::filesystem::path& from, const std::filesystem::path& to);

// Gives `path` the content of a checkpoint's file. A frozen file is shared, if it can be.
void PlaceCheckpointFile(const File& file, const std::filesystem::path& path);
// Makes the new `path` a clone of the file, or a hard link to it. False if neither can be.
bool ShareBytes(const File& file, const std::filesystem::path& path);

// A checkpoint that is to take the place of the folder `path`. It is removed unless committed.
class UnfinishedFolder {
 public:
  explicit UnfinishedFolder(const std::filesystem::path& path);
  UnfinishedFolder(const UnfinishedFolder&) = delete;
  UnfinishedFolder& operator=(const UnfinishedFolder&) = delete;
  ~UnfinishedFolder();

  // Where the files are to be put.
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& target() const { return target_; }
  // At any moment, a crash leaves either the old checkpoint or the new one whole.
  void Commit() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace lionet
