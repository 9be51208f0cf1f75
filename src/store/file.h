// Writing files so that a crash or a full disk never leaves half of one.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

namespace lionet {

// An open descriptor, which child processes do not inherit. Failures throw RunFailed.
class File {
 public:
  // `flags` are those of open(2).
  File(std::filesystem::path path, int flags);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  void Write(std::string_view bytes) const;
  void Sync() const;

  // Takes an exclusive lock until the file is closed. False if someone else has it.
  bool TryLock() const;

  // Whether `path` names this very file.
  bool IsAt(const std::filesystem::path& path) const;
  // A path that leads to it while it is open, even if it has been moved or removed.
  std::filesystem::path OpenPath() const;
  // Replaces `path` with a copy that has this file's mode.
  void CopyTo(const std::filesystem::path& path) const;

 private:
  [[noreturn]] void Fail(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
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

// Removes what ReplaceFile left in `folder` when its process was killed.
void RemoveUnfinishedFiles(const std::filesystem::path& folder);

}  // namespace lionet
