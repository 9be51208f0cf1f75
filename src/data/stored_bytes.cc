#include "data/stored_bytes.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/fail.h"

namespace lionet {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 20;

Error NoRoom(const std::string& folder) {
  return RunFailed(
      "cannot keep the unpacked data in {}: {}. Set TMPDIR to a folder on a disk with room.",
      folder, std::generic_category().message(errno));
}

}  // namespace

RandomAccessFile::RandomAccessFile(const std::filesystem::path& path)
    : name_(path.string()), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) Fail();
  opened_write_time_ = WriteTime();
}

RandomAccessFile::RandomAccessFile() {
  // By default not /tmp, which many systems keep in memory.
  const char* folder = std::getenv("TMPDIR");
  name_ = folder == nullptr || *folder == '\0' ? "/var/tmp" : folder;
  std::string path = name_ + "/lionet-data-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw NoRoom(name_);
  unlink(path.c_str());
}

RandomAccessFile::~RandomAccessFile() { close(descriptor_); }

uint64_t RandomAccessFile::Size() const {
  const off_t end = lseek(descriptor_, 0, SEEK_END);
  if (end < 0) Fail();
  return static_cast<uint64_t>(end);
}

void RandomAccessFile::Read(uint64_t offset, std::span<uint8_t> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) Fail();
    if (count == 0) throw BadInput("{}: the file was truncated while in use", name_);
    offset += static_cast<uint64_t>(count);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
  if (opened_write_time_ && *opened_write_time_ != WriteTime()) {
    throw BadInput("{}: the file has changed while in use; leave it as it is while a job reads it",
                   name_);
  }
}

int64_t RandomAccessFile::WriteTime() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) Fail();
  return int64_t{status.st_mtim.tv_sec} * 1'000'000'000 + status.st_mtim.tv_nsec;
}

void RandomAccessFile::Append(std::span<const uint8_t> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw NoRoom(name_);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void RandomAccessFile::Fail() const {
  throw BadInput("{}: cannot read: {}", name_, std::generic_category().message(errno));
}

StoredBytes::StoredBytes(InputStream& stream, uint64_t expected, uint64_t held) : held_(held) {
  const std::optional<uint64_t> left = stream.BytesLeft();
  if (left && *left > held) {
    file_ = std::make_unique<RandomAccessFile>(stream.name());
    file_start_ = stream.offset();
    file_bytes_ = *left;
    return;
  }
  if (left) tail_.reserve(static_cast<size_t>(*left));
  std::vector<uint8_t> block(kBlockBytes / 16);
  while (size() <= expected) {
    const size_t count = stream.Read(block.data(), block.size());
    if (count == 0) break;
    Append(std::span(block).first(count));
  }
}

void StoredBytes::Append(std::span<const uint8_t> bytes) {
  if (tail_.size() + bytes.size() > held_) {
    if (!file_) file_ = std::make_unique<RandomAccessFile>();
    file_->Append(tail_);
    file_bytes_ += tail_.size();
    tail_ = std::vector<uint8_t>();
    held_ = std::min<uint64_t>(held_, kBlockBytes);
  }
  tail_.insert(tail_.end(), bytes.begin(), bytes.end());
}

std::span<const uint8_t> StoredBytes::View(uint64_t offset, size_t bytes) const {
  CHECK_LE(offset + bytes, size());
  if (offset >= file_bytes_) {
    return std::span(tail_).subspan(static_cast<size_t>(offset - file_bytes_), bytes);
  }
  thread_local std::vector<uint8_t> copy;
  copy.resize(bytes);
  const auto from_file = static_cast<size_t>(std::min<uint64_t>(bytes, file_bytes_ - offset));
  file_->Read(file_start_ + offset, std::span(copy).first(from_file));
  std::copy_n(tail_.begin(), bytes - from_file, std::span(copy).subspan(from_file).begin());
  return copy;
}

}  // namespace lionet
