#include "store/checkpoint_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "base/fail.h"
#include "base/fault_point.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> FrozenNamesIn(const fs::path& folder) {
  std::set<fs::path> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    if (IsFrozenFile(entry.path())) names.insert(entry.path().filename());
  }
  return names;
}

bool IsFolder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

}  // namespace

bool IsCheckpointFolder(const fs::path& path) {
  return !path.empty() && IsThere(path / kStateFile);
}

bool IsFrozenFile(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kFrozenPrefix) &&
         name.find_first_not_of("0123456789abcdef", kFrozenPrefix.size()) ==
             kFrozenPrefix.size() + kHashDigits;
}

fs::path CheckpointIn(const fs::path& folder, const std::string& name) {
  return folder / (IsCheckpointFolder(folder / name) ? name : name + ".safetensors");
}

fs::path StateFileOf(const fs::path& checkpoint) {
  return IsCheckpointFolder(checkpoint) ? checkpoint / kStateFile : checkpoint;
}

std::vector<File> OpenFilesOf(const fs::path& checkpoint) {
  std::vector<File> files;
  for (const fs::path& name : FrozenNamesIn(checkpoint)) {
    files.emplace_back(checkpoint / name, O_RDONLY);
  }
  files.emplace_back(StateFileOf(checkpoint), O_RDONLY);
  return files;
}

// Without its state file, a folder is a checkpoint no more. So that goes first.
void RemoveCheckpoint(const fs::path& checkpoint) {
  if (std::error_code absent; !IsFolder(checkpoint) || fs::is_symlink(checkpoint, absent)) {
    return RemoveFile(checkpoint);
  }
  RemoveFile(checkpoint / kStateFile);
  for (const fs::path& name : FrozenNamesIn(checkpoint)) RemoveFile(checkpoint / name);
  rmdir(checkpoint.c_str());  // Only if it is empty.
}

void DuplicateCheckpoint(const fs::path& from, const fs::path& to) {
  if (!IsCheckpointFolder(from)) return File(from, O_RDONLY).CopyTo(to);
  const UnfinishedFolder folder(to);
  for (const File& file : OpenFilesOf(from)) {
    PlaceCheckpointFile(file, folder.path() / file.path().filename());
  }
  folder.Commit();
}

void PlaceCheckpointFile(const File& file, const fs::path& path) {
  if (!IsFrozenFile(path) || !ShareBytes(file, path)) file.CopyTo(path);
}

// A clone outlasts a change to the original, so it comes first for a file of the user's. Among
// checkpoints a link does, as `du`, `tar` and `rsync -H` then see that the bytes are there once.
bool ShareBytes(const File& file, const fs::path& path) {
  return IsFrozenFile(file.path()) ? file.LinkTo(path) || file.CloneTo(path)
                                   : file.CloneTo(path) || file.LinkTo(path);
}

UnfinishedFolder::UnfinishedFolder(const fs::path& path)
    : target_(path), path_(UnfinishedName(path)) {
  std::error_code error;
  fs::remove_all(path_, error);
  fs::create_directory(path_, error);
  if (error) throw RunFailed("cannot create {}: {}", path_.string(), error.message());
}

UnfinishedFolder::~UnfinishedFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

// No call replaces a whole folder on every file system. But frozen files of one name hold the same
// tensors, so the new ones can go in beside the old, before the state file changes over to them.
void UnfinishedFolder::Commit() const {
  const auto sync = [](const fs::path& folder) { File(folder, O_RDONLY | O_DIRECTORY).Sync(); };
  FaultPoint("rename " + target_.filename().string());
  if (!IsFolder(target_)) {
    MoveFile(path_, target_);
    return sync(fs::absolute(target_).parent_path());
  }
  const std::set<fs::path> names = FrozenNamesIn(path_);
  for (const fs::path& name : names) MoveFile(path_ / name, target_ / name);
  sync(target_);
  MoveFile(path_ / kStateFile, target_ / kStateFile);
  sync(target_);
  for (const fs::path& name : FrozenNamesIn(target_)) {
    if (!names.contains(name)) RemoveFile(target_ / name);
  }
}

}  // namespace lionet
