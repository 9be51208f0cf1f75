#include "store/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/fault_point.h"

namespace lionet {
namespace {

constexpr std::string_view kUnfinished = ".lionet-unfinished";

// Such a path is a link to whatever the shell has opened, which must not be replaced.
bool IsDescriptor(const std::filesystem::path& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.parent_path() == "/dev/fd" ||
         path.parent_path() == "/proc/self/fd";
}

// Where a chain of symbolic links ends, whether or not there is a file.
std::filesystem::path LinkTarget(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // As in the kernel.
  std::error_code absent;
  for (int links = 0; std::filesystem::is_symlink(path, absent); ++links) {
    if (links == kMostLinks) throw RunFailed("cannot write {}: too many links", path.string());
    path = path.parent_path() / std::filesystem::read_symlink(path, absent);
  }
  return path;
}

// Before any content is written, so that a private file is never open to others. A file system that
// has no owners or modes refuses, which is no harm.
void CopyOwnerAndMode(const std::filesystem::path& from, const File& to) {
  struct stat status {};
  if (stat(from.c_str(), &status) != 0) return;
  const std::filesystem::path path = to.OpenPath();
  for (const uid_t owner : {status.st_uid, static_cast<uid_t>(-1)}) {
    if (chown(path.c_str(), owner, status.st_gid) == 0) break;
  }
  chmod(path.c_str(), status.st_mode & ACCESSPERMS);
}

}  // namespace

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) Fail("open");
  opened_version_ = Version();
}

File File::InMemory(std::filesystem::path name) {
  File file;
  file.path_ = std::move(name);
  file.descriptor_ = memfd_create("lionet", MFD_CLOEXEC);
  if (file.descriptor_ < 0) file.Fail("copy");
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      opened_version_(other.opened_version_) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(opened_version_, other.opened_version_);
  return *this;
}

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

void File::ReadAt(uint64_t offset, std::span<std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t read = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (read == 0) throw RunFailed("cannot read {}: it has been cut short", path_.string());
    if (read < 0 && errno != EINTR) Fail("read");
    done += std::max<ssize_t>(read, 0);
  }
}

void File::WriteAt(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (written < 0 && errno != EINTR) Fail("write");
    done += std::max<ssize_t>(written, 0);
  }
}

void File::Resize(uint64_t bytes) const {
  if (ftruncate(descriptor_, bytes) != 0) Fail("write");
}

void File::Sync() const {
  // EINVAL: this file system has no such operation, as some have none for folders.
  if (fsync(descriptor_) != 0 && errno != EINVAL) Fail("write");
}

void File::Rename(std::filesystem::path path) {
  if (rename(path_.c_str(), path.c_str()) != 0) {
    const char* reason = std::strerror(errno);
    throw RunFailed("cannot replace {}: {}", path.string(), reason);
  }
  path_ = std::move(path);
}

std::array<int64_t, 3> File::Version() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) Fail("read");
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

uint64_t File::Size() const { return Version()[0]; }

File File::Reopen(std::filesystem::path name) const {
  File file;
  file.path_ = std::move(name);
  file.descriptor_ = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  if (file.descriptor_ < 0) Fail("open");
  file.opened_version_ = Version();
  return file;
}

bool File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) Fail("lock");
  return false;
}

bool File::IsAt(const std::filesystem::path& path) const {
  struct stat own {};
  struct stat named {};
  return fstat(descriptor_, &own) == 0 && stat(path.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

std::filesystem::path File::OpenPath() const {
  return fmt::format("/proc/self/fd/{}", descriptor_);
}

void File::CopyTo(const std::filesystem::path& path) const {
  ReplaceFileBy(path, [&](const File& copy) {
    CopyOwnerAndMode(OpenPath(), copy);
    std::string block(size_t{1} << 20, '\0');
    for (off_t done = 0;;) {
      const ssize_t bytes = pread(descriptor_, block.data(), block.size(), done);
      if (bytes < 0) Fail("read");
      if (bytes == 0) return;
      copy.Write(std::string_view(block).substr(0, bytes));
      done += bytes;
    }
  });
}

bool File::LinkTo(const std::filesystem::path& path) const {
  return linkat(AT_FDCWD, OpenPath().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool File::CloneTo(const std::filesystem::path& path) const {
  if (IsThere(path)) return false;
  const File clone(path, O_WRONLY | O_CREAT | O_EXCL);
  CopyOwnerAndMode(OpenPath(), clone);
  const bool cloned = ioctl(clone.descriptor_, FICLONE, descriptor_) == 0;
  cloned ? clone.Sync() : RemoveFile(path);
  return cloned;
}

File::Handle File::Share() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) Fail("read");
  return {path_, fmt::format("/proc/{}/fd/{}", getpid(), descriptor_), status.st_dev,
          status.st_ino};
}

std::shared_ptr<const File> File::Open(const Handle& handle, int flags) {
  File file;
  file.path_ = handle.path;
  file.descriptor_ = open(handle.link.c_str(), flags | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  const bool same = fstat(file.descriptor_, &status) == 0 && status.st_dev == handle.device &&
                    status.st_ino == handle.inode;
  return same ? std::make_shared<const File>(std::move(file)) : nullptr;
}

void File::Fail(std::string_view action) const {
  const char* reason = std::strerror(errno);
  throw RunFailed("cannot {} {}: {}", action, path_.string(), reason);
}

UnfinishedFile::UnfinishedFile(const std::filesystem::path& path)
    : path_(path),
      target_(LinkTarget(path)),
      file_(std::make_shared<File>(UnfinishedName(target_), O_RDWR | O_CREAT | O_TRUNC)) {
  CopyOwnerAndMode(target_, *file_);
}

UnfinishedFile::~UnfinishedFile() {
  if (!committed_) unlink(file_->path().c_str());
}

void UnfinishedFile::Commit() {
  FaultPoint("write " + path_.filename().string());
  file_->Sync();
  FaultPoint("rename " + path_.filename().string());
  file_->Rename(target_);
  committed_ = true;
  File(std::filesystem::absolute(target_).parent_path(), O_RDONLY | O_DIRECTORY).Sync();
}

void ReplaceFile(const std::filesystem::path& path, const std::vector<std::string_view>& pieces) {
  ReplaceFileBy(path, [&](const File& file) {
    for (const std::string_view piece : pieces) file.Write(piece);
  });
}

void ReplaceFileBy(const std::filesystem::path& path,
                   const std::function<void(const File&)>& write) {
  if (std::error_code absent; std::filesystem::is_other(path, absent) || IsDescriptor(path)) {
    return write(File(path, O_WRONLY | O_APPEND));
  }
  UnfinishedFile unfinished(path);
  write(*unfinished.file());
  unfinished.Commit();
}

bool IsThere(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

void CreateFolder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw RunFailed("cannot create {}: {}", path.string(), error.message());
}

void RemoveFile(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::remove(path, error);
  if (error) throw RunFailed("cannot remove {}: {}", path.string(), error.message());
}

void MoveFile(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  if (error) throw RunFailed("cannot move {}: {}", from.string(), error.message());
}

std::filesystem::path UnfinishedName(const std::filesystem::path& path) {
  return fmt::format("{}.{}{}", path.string(), getpid(), kUnfinished);
}

void RemoveUnfinishedFiles(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == kUnfinished) std::filesystem::remove_all(entry.path(), ignored);
  }
}

}  // namespace lionet
