// Writes a model's folder under a hidden name, so that it appears only when it is whole.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "net/parameters.h"
#include "store/tensor_source.h"

namespace lionet::huggingface {

// A tensor to write: float32 from `read` or, without that, the bytes of `like`.
struct Output {
  FileTensor like;
  RangeReader read{};
};
using Outputs = std::map<std::string, Output>;

class FolderWriter {
 public:
  // Throws unless `output` is new or empty.
  explicit FolderWriter(const std::filesystem::path& output);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  // Removes all that was written, unless it is committed.
  ~FolderWriter();

  void WriteText(const std::string& name, const std::string& text) const;
  void WriteTensors(const std::string& name, const Outputs& outputs) const;
  // A file or a folder. It copies what links lead to, since the hub's cache is made of them.
  void CopyIfThere(const std::filesystem::path& source) const;

  // The kernel refuses this if the target has gained a file meanwhile.
  void Commit() const;

 private:
  std::filesystem::path target_;
  std::filesystem::path path_;
};

}  // namespace lionet::huggingface
