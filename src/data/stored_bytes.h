// Where a data set's bytes wait to be read: in memory if they are few, and otherwise on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/input_stream.h"

namespace lionet {

// A data set up to this size is checked whole at the start, and may be held in memory.
inline constexpr uint64_t kSmallDataBytes = uint64_t{256} << 20;

// A file that several threads read at once, each where it likes. A read throws if the file has been
// written to since it was opened.
class RandomAccessFile {
 public:
  explicit RandomAccessFile(const std::filesystem::path& path);
  // An empty file without a name, in the temporary folder.
  RandomAccessFile();
  RandomAccessFile(const RandomAccessFile&) = delete;
  RandomAccessFile& operator=(const RandomAccessFile&) = delete;
  ~RandomAccessFile();

  const std::string& name() const { return name_; }
  uint64_t Size() const;
  void Read(uint64_t offset, std::span<uint8_t> bytes) const;
  // Only to a temporary file.
  void Append(std::span<const uint8_t> bytes) const;

 private:
  [[noreturn]] void Fail() const;
  // The time of the last write, in nanoseconds.
  int64_t WriteTime() const;

  std::string name_;
  int descriptor_ = -1;
  std::optional<int64_t> opened_write_time_;  // None for a temporary file.
};

class StoredBytes {
 public:
  // Empty. Once more than `held` bytes are appended, they move to a temporary file.
  explicit StoredBytes(uint64_t held = kSmallDataBytes) : held_(held) {}
  // The rest of a stream. A plain file of more than `held` bytes stays where it is. Any other is
  // read until it ends, or has given more than `expected` bytes.
  StoredBytes(InputStream& stream, uint64_t expected, uint64_t held = kSmallDataBytes);

  void Append(std::span<const uint8_t> bytes);

  uint64_t size() const { return file_bytes_ + tail_.size(); }
  bool on_disk() const { return file_ != nullptr; }
  // Valid until this thread's next View of any StoredBytes.
  std::span<const uint8_t> View(uint64_t offset, size_t bytes) const;

 private:
  uint64_t held_ = kSmallDataBytes;
  // The bytes are those of the file, from `file_start_` on, and then the tail.
  std::unique_ptr<RandomAccessFile> file_;
  uint64_t file_start_ = 0;
  uint64_t file_bytes_ = 0;
  std::vector<uint8_t> tail_;
};

}  // namespace lionet
