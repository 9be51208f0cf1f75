// Finding the checkpoint that a command means, and what it records of its run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "job/job.h"
#include "store/safetensors.h"

namespace lionet {

// A checkpoint to go on from, or to use.
class Saved {
 public:
  Saved() = default;
  Saved(std::filesystem::path file, TensorSource contents);

  // An entry of its metadata, or "". SINGA's files and other tools' have none.
  std::string Text(const std::string& key) const;
  std::optional<int64_t> Number(const std::string& key) const;
  // The bytes of a character model, by index; else empty.
  std::string Vocabulary() const;
  // The job that wrote it, if Lionet did, with all its pins.
  const std::optional<JobProto>& WrittenBy() const { return written_by_; }

  std::filesystem::path path;
  TensorSource checkpoint;
  int64_t step = 0;  // From the metadata, or else from the file's name.

 private:
  std::optional<JobProto> written_by_;
};

inline Saved OpenCheckpoint(const std::filesystem::path& file) { return {file, OpenTensors(file)}; }
// A path that names a SINGA checkpoint which is not there finds Lionet's own of that step.
Saved OpenCheckpoint(const Job& job, const std::string& path);

enum class Pick {
  kNewest,  // That can be read, Lionet's or SINGA's.
  kBest,    // The same, unless that was trained under `keep_best`.
};

// Nothing if the workspace has no checkpoint.
std::optional<Saved> FindInWorkspace(const std::filesystem::path& workspace, Pick pick);

}  // namespace lionet
