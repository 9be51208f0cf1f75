#include "predict/output_file.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/fail.h"
#include "data/file_kind.h"
#include "job/phases.h"
#include "store/checkpoint.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Refuse(const fs::path& path, const std::string& reason) {
  throw BadInput("cannot write {}: {}; name another file", path.string(), reason);
}

bool IsSame(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

// Whether `file` is `place` or, if that is a folder, one of its files at any depth, through any
// links. `counts` may pass over some of them.
bool IsAt(const fs::path& file, const fs::path& place,
          const std::function<bool(const fs::path&)>& counts = nullptr) {
  std::error_code unreadable;
  if (!fs::exists(file, unreadable)) return false;
  std::set<fs::path> seen;
  for (std::vector<fs::path> waiting = {place}; !waiting.empty();) {
    const fs::path next = std::move(waiting.back());
    waiting.pop_back();
    if (!fs::is_directory(next, unreadable)) {
      if (IsSame(file, next) && (next == place || !counts || counts(next))) return true;
    } else if (seen.insert(fs::canonical(next, unreadable)).second) {
      for (const auto& entry : fs::directory_iterator(next, unreadable)) {
        waiting.push_back(entry.path());
      }
    }
  }
  return false;
}

// Whether the name may be that of a command's earlier output, which a user can keep anywhere.
bool IsOutputName(const fs::path& path) {
  const std::string ending = Ending(path);
  return ending == ".csv" || ending == ".npy" || ending == ".onnx" || ending == ".safetensors";
}

// Whether Lionet would take a file of this name, in its folder of checkpoints, for one of them.
bool IsCheckpointName(const fs::path& path) {
  const std::string name = path.filename().string();
  if (!name.starts_with("step")) return name == "best.safetensors";
  const std::string rest =
      name.substr(std::min(name.find_first_not_of("0123456789", 4), name.size()));
  return rest == ".safetensors" || rest.starts_with("-worker");
}

void CheckWorkspace(const fs::path& path, const fs::path& workspace) {
  const auto is_own = [](const fs::path& file) {
    return IsCheckpointName(file) || !IsOutputName(file);
  };
  for (const char* part :
       {"checkpoint", "log", "tensorboard", "metrics.jsonl", "processes.json", ".lock"}) {
    if (IsAt(path, workspace / part, is_own)) {
      Refuse(path, fmt::format("it belongs to the workspace {}", workspace.string()));
    }
  }
  if (IsCheckpointName(path) &&
      IsSame(fs::absolute(path).parent_path(), workspace / "checkpoint")) {
    Refuse(path, "it would be taken for a checkpoint of the workspace");
  }
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  std::error_code absent;
  for (fs::path at = fs::weakly_canonical(fs::absolute(path), absent); at.has_relative_path();
       at = at.parent_path()) {
    if (IsSame(at, folder)) return true;
  }
  return false;
}

}  // namespace

void CheckOutputFolder(const fs::path& path, const Job& job, std::vector<std::string> read) {
  std::error_code absent;
  if (fs::exists(path, absent) && !fs::is_directory(path, absent)) {
    throw BadInput("cannot write into {}: it is no folder", path.string());
  }
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    for (const std::string& named : NamedFiles(layer)) {
      if (!named.empty()) read.push_back(job.ResolveInput(named).string());
    }
  }
  for (const std::string& data : read) {
    if (!IsWithin(path, data)) continue;
    throw BadInput(
        "cannot write into {}: its files would be taken for data of {}; name another folder",
        path.string(), data);
  }
}

void CheckOutputFile(const fs::path& path, const std::vector<std::string>& read) {
  std::error_code absent;
  if (!path.has_filename() || (fs::exists(path, absent) && !fs::is_regular_file(path, absent))) {
    throw BadInput("cannot write '{}': name a plain file", path.string());
  }
  if (!fs::is_directory(fs::absolute(path).parent_path(), absent)) {
    throw BadInput("cannot write {}: its folder does not exist", path.string());
  }
  for (const std::string& other : read) {
    if (IsAt(path, other, std::not_fn(IsOutputName))) Refuse(path, "it is being read");
  }
}

void CheckOutputFile(const fs::path& path, const Job& job, const RunOptions& options,
                     std::vector<std::string> read) {
  read.insert(read.end(), options.plugins.begin(), options.plugins.end());
  read.insert(read.end(), {options.job, job.source().path, options.checkpoint.value_or("")});
  // A workspace in place of the job has its own check.
  std::erase_if(read, [&](const std::string& other) { return IsSame(other, job.workspace()); });
  CheckOutputFile(path, read);
  if (!ReadCheckpointMetadata(path).empty()) Refuse(path, "it is a checkpoint");
  if (IsFrozenFile(path) && IsThere(path)) Refuse(path, "it is a part of a checkpoint");
  // Given a workspace or a checkpoint, a command may not know where the job file now is.
  if (std::error_code absent; path.extension() == ".conf" && fs::exists(path, absent)) {
    Refuse(path, "it is a job file");
  }
  CheckWorkspace(path, job.workspace());

  // A job's path may be meant from the working directory, or from the job file's folder.
  const fs::path beside = fs::path(job.source().path).parent_path();
  const auto spare = [&](const std::string& named, const std::string& owner) {
    if (!named.empty() && (IsAt(path, named) || IsAt(path, beside / named))) {
      Refuse(path, fmt::format("it is data of the job, as {} ({})", owner, named));
    }
  };
  for (const std::string& named : job.proto().checkpoint_path()) spare(named, "`checkpoint_path`");
  spare(job.proto().model_path(), "`model_path`");
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    for (const std::string& named : NamedFiles(layer)) {
      spare(named, fmt::format("a file of layer '{}'", layer.name()));
    }
  }
}

}  // namespace lionet
