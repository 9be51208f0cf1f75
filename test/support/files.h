// Files and folders for tests.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lionet {

// A new, empty folder that is removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  // Writes a file, and any folders above it, inside this one. Returns the file's whole path.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

std::string FileContents(const std::filesystem::path& path);

// The root of the source tree.
std::filesystem::path SourceDir();

// Reference material beside the source tree. A test that needs it skips where it is absent.
std::filesystem::path SharedDir();

}  // namespace lionet
