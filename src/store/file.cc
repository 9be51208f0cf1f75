#include "store/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/fault_point.h"

namespace lionet {
namespace {

constexpr std::string_view kUnfinished = ".lionet-unfinished";

}  // namespace

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) Fail("open");
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      Fail("write");
    }
  }
}

void File::Sync() const {
  // EINVAL: this file system has no such operation, as some have none for folders.
  if (fsync(descriptor_) != 0 && errno != EINVAL) Fail("write");
}

bool File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) Fail("lock");
  return false;
}

void File::Fail(std::string_view action) const {
  const char* reason = std::strerror(errno);
  throw RunFailed("cannot {} {}: {}", action, path_.string(), reason);
}

void ReplaceFile(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  ReplaceFileBy(path, [&](const File& file) {
    for (const std::string_view piece : pieces) file.Write(piece);
  });
}

void ReplaceFileBy(const std::filesystem::path& path,
                   const std::function<void(const File&)>& write) {
  if (std::error_code absent; std::filesystem::is_other(path, absent) || path == "/dev/stdout") {
    return write(File(path, O_WRONLY | O_APPEND));
  }
  const std::string unfinished = fmt::format("{}.{}{}", path.string(), getpid(), kUnfinished);
  try {
    const File file(unfinished, O_WRONLY | O_CREAT | O_TRUNC);
    write(file);
    FaultPoint("write " + path.filename().string());
    file.Sync();
    FaultPoint("rename " + path.filename().string());
    if (rename(unfinished.c_str(), path.c_str()) != 0) {
      const char* reason = std::strerror(errno);
      throw RunFailed("cannot replace {}: {}", path.string(), reason);
    }
  } catch (...) {
    unlink(unfinished.c_str());
    throw;
  }
  File(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY).Sync();
}

void RemoveUnfinishedFiles(const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == kUnfinished) unlink(entry.path().c_str());
  }
}

}  // namespace lionet
