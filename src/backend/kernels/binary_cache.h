// Compiled kernels, kept on disk between runs and shared by processes that run at the same time.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lionet::kernels {

// One file an entry, named by a 128-bit hash of the device, options and source, and led by a
// checksum. It is written under another name and renamed, so no reader sees half of one. The cache
// only saves time: a folder that cannot be read or written is no error.
class BinaryCache {
 public:
  // An empty `folder` keeps nothing. `device` names all else that a binary depends on: the back
  // end, the device and the version of its driver or compiler.
  BinaryCache(std::filesystem::path folder, std::string device);

  // Nothing if the entry is absent or corrupt: compile, then Store.
  std::optional<std::string> Load(std::string_view source, std::string_view options) const;
  void Store(std::string_view source, std::string_view options, std::string_view binary) const;

 private:
  std::filesystem::path EntryPath(std::string_view source, std::string_view options) const;

  std::filesystem::path folder_;
  std::string device_;
};

}  // namespace lionet::kernels
