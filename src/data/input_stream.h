// A data file read from start to end, gzipped or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

struct gzFile_s;  // NOLINT(readability-identifier-naming)

namespace lionet {

class InputStream {
 public:
  explicit InputStream(const std::filesystem::path& path);
  // For a part of an archive. `source` does the work of Read.
  InputStream(std::string name, std::function<size_t(void*, size_t)> source);

  // Returns the number of bytes read, which is below `bytes` only at the end. Throws if the
  // compressed data is damaged.
  size_t Read(void* to, size_t bytes);

  // Whether the file ended in the middle of its compressed data.
  bool cut_short() const;

  // How many bytes Read has given.
  uint64_t offset() const { return offset_; }
  // How many more it will give, if this is a plain file and not gzip or a pipe.
  std::optional<uint64_t> BytesLeft() const;

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::function<size_t(void*, size_t)> source_;  // In place of `file_`.
  uint64_t offset_ = 0;
};

// For a path that is read more than once. Throws if it is a pipe or a device.
void RefusePipe(const std::filesystem::path& path);

}  // namespace lionet
