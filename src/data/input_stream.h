// A data file read from start to end, gzipped or not.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

struct gzFile_s;

namespace lionet {

class InputStream {
 public:
  explicit InputStream(const std::filesystem::path& path);

  // Returns the number of bytes read, which is below `bytes` only at the end. Throws if the
  // compressed data is damaged.
  size_t Read(void* to, size_t bytes);

  // Whether the file ended in the middle of its compressed data.
  bool cut_short() const;

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace lionet
