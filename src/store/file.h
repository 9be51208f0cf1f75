// Writing files so that a crash or a full disk never leaves half of one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace lionet {

// An open descriptor, which child processes do not inherit. Failures throw RunFailed.
class File {
 public:
  // `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  // An empty file in memory, which messages call `name`.
  static File InMemory(std::filesystem::path name);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  void Write(std::string_view bytes) const;
  // These two may be called from several threads at once. Reading past the end throws.
  void ReadAt(uint64_t offset, std::span<std::byte> bytes) const;
  void WriteAt(uint64_t offset, std::span<const std::byte> bytes) const;
  void Resize(uint64_t bytes) const;
  void Sync() const;
  // Gives it that name, in place of any file that has it.
  void Rename(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t Size() const;
  // Whether its size or its time of last change differs from when it was opened.
  bool HasChanged() const { return Version() != opened_version_; }
  // The same file, as if it had just been opened by that name.
  File Reopen(std::filesystem::path name) const;

  // Takes an exclusive lock until the file is closed. False if someone else has it.
  bool TryLock() const;

  // Whether `path` names this very file.
  bool IsAt(const std::filesystem::path& path) const;
  // A path that leads to it while it is open, even if it has been moved or removed.
  std::filesystem::path OpenPath() const;
  // Replaces `path` with a copy that has this file's mode.
  void CopyTo(const std::filesystem::path& path) const;
  // These two make a new `path` that takes no room, and return false where they cannot. The first
  // is a hard link. The second is a file of its own, whose blocks are shared until either changes.
  bool LinkTo(const std::filesystem::path& path) const;
  bool CloneTo(const std::filesystem::path& path) const;

  // How another process of this host finds the open file, whatever has become of its name.
  struct Handle {
    std::filesystem::path path;
    std::filesystem::path link;  // Under /proc.
    uint64_t device = 0;
    uint64_t inode = 0;
  };
  Handle Share() const;
  // Null if the link is out of reach, or leads to another file.
  static std::shared_ptr<const File> Open(const Handle& handle, int flags);

 private:
  File() = default;
  [[noreturn]] void Fail(std::string_view action) const;
  std::array<int64_t, 3> Version() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  std::array<int64_t, 3> opened_version_{};
};

// A file that is to take the place of `path`, as under ReplaceFile. It is removed unless committed.
class UnfinishedFile {
 public:
  explicit UnfinishedFile(const std::filesystem::path& path);
  UnfinishedFile(const UnfinishedFile&) = delete;
  UnfinishedFile& operator=(const UnfinishedFile&) = delete;
  ~UnfinishedFile();

  // It stays open after the commit.
  std::shared_ptr<const File> file() const { return file_; }
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;  // Where any links lead.
  std::shared_ptr<File> file_;
  bool committed_ = false;
};

// Gives `path` the pieces, end to end, as its content: on disk before it has the name, and with the
// name on disk before returning. On failure the old content stays. A file keeps its mode, and its
// owner and group where that is allowed. A symbolic link stays, and its target is replaced. A pipe
// or a device is written to, and stays what it is.
void ReplaceFile(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);
// The same for a content too large to hold, which `write` writes bit by bit.
void ReplaceFileBy(const std::filesystem::path& path,
                   const std::function<void(const File&)>& write);

// Whether anything has that name, even a link that leads nowhere.
bool IsThere(const std::filesystem::path& path);
// With its parents, unless it is there.
void CreateFolder(const std::filesystem::path& path);

// These two throw RunFailed. The first does nothing if there is no such file.
void RemoveFile(const std::filesystem::path& path);
void MoveFile(const std::filesystem::path& from, const std::filesystem::path& to);

// What this process calls a file or a folder that is to become `path`.
std::filesystem::path UnfinishedName(const std::filesystem::path& path);
// Removes all of such a name in `folder`, which a killed process has left.
void RemoveUnfinishedFiles(const std::filesystem::path& folder);

}  // namespace lionet
