// The check of a file that a command is to write, before any work is done for it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/fail.h"

namespace lionet {

// Throws unless `path` can be a plain file, other than those that are being `read`.
inline void CheckOutputFile(const std::filesystem::path& path,
                            const std::vector<std::string>& read = {}) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!path.has_filename() || (fs::exists(path, absent) && !fs::is_regular_file(path, absent))) {
    throw BadInput("cannot write '{}': name a plain file", path.string());
  }
  if (!fs::is_directory(fs::absolute(path).parent_path(), absent)) {
    throw BadInput("cannot write {}: its folder does not exist", path.string());
  }
  for (const std::string& other : read) {
    if (fs::equivalent(path, other, absent)) {
      throw BadInput("cannot write {}: it is being read; name another file", path.string());
    }
  }
}

}  // namespace lionet
