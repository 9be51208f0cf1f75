// How a Workspace is locked, and how it comes back when it is taken from under a running job.
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "store/checkpoint_folder.h"
#include "store/workspace.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// It stands for the whole file, as the header holds every tensor's checksum.
uint64_t HeaderHash(const fs::path& checkpoint) {
  constexpr uint64_t kMostBytes = 32 << 20;
  std::ifstream file(StateFileOf(checkpoint), std::ios::binary);
  uint64_t bytes = 0;
  file.read(reinterpret_cast<char*>(&bytes), sizeof bytes);
  std::string header(std::min(bytes, kMostBytes), '\0');
  file.read(header.data(), std::ssize(header));
  return XXH3_64bits(header.data(), header.size());
}

std::string FirstLine(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::vector<fs::path> Checkpoints(const fs::path& root) {
  std::vector<fs::path> files;
  for (const int64_t step : CheckpointSteps(root)) files.push_back(CheckpointPath(root, step));
  if (IsThere(BestCheckpointPath(root))) files.push_back(BestCheckpointPath(root));
  return files;
}

}  // namespace

// The lock is on a file, and one open for writing, because NFS locks nothing else. The file is
// never removed: two drivers could then each lock a file of that name.
bool Workspace::TryToLock(const fs::path& root) {
  CreateFolder(root);
  if (!lock_ || !lock_->IsAt(root / ".lock")) {
    File lock(root / ".lock", O_RDWR | O_CREAT);
    if (!lock.TryLock()) return false;
    lock_.emplace(std::move(lock));
  }
  root_ = root;
  CreateFolder(CheckpointDir());
  CreateFolder(LogDir());
  checkpoint_dir_.emplace(CheckpointDir(), O_RDONLY | O_DIRECTORY);
  return true;
}

// A folder that holds only this job's checkpoints and metrics, such as a copy of its own, will do.
bool Workspace::TryToSettleIn(const fs::path& root) {
  if (lock_.value().IsAt(root / ".lock") && checkpoint_dir_ &&
      checkpoint_dir_->IsAt(lionet::CheckpointPath(root, 0).parent_path())) {
    return TryToLock(root);
  }
  const auto metrics = kept_open_.find(MetricsPath().filename());
  const std::string line = FirstLine(root / MetricsPath().filename());
  const bool own_metrics = line.empty() || (metrics != kept_open_.end() &&
                                            line == FirstLine(metrics->second.OpenPath()));
  const auto is_own = [this](const fs::path& checkpoint) { return HasHad(checkpoint); };
  return own_metrics && std::ranges::all_of(Checkpoints(root), is_own) && TryToLock(root);
}

void Workspace::NotePresentCheckpoints() {
  for (const fs::path& file : Checkpoints(root_)) header_hashes_.insert(HeaderHash(file));
}

bool Workspace::HasHad(const fs::path& checkpoint) const {
  return header_hashes_.contains(HeaderHash(checkpoint));
}

void Workspace::NoteCheckpoint(std::optional<int64_t> step, std::vector<File> files) {
  header_hashes_.insert(HeaderHash(files.back().OpenPath()));
  restoring_ = restoring_ ||
               !files.back().IsAt(StateFileOf(step ? CheckpointPath(*step) : BestCheckpointPath()));
  if (step) {
    newest_step_ = step;
  } else {
    best_files_ = std::move(files);
  }
}

void Workspace::KeepOpen(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) return;
  kept_open_.insert_or_assign(path.lexically_relative(root_), File(path, O_RDONLY));
}

void Workspace::KeepRecordsOpen() {
  since_opening_ = {};
  for (const fs::path& log : OwnLogs()) KeepOpen(log);
  for (const char* name : {"join.key", "join.address"}) KeepOpen(root_ / name);
  // TensorBoard's files follow each other, and only the one that is not empty counts.
  std::erase_if(kept_open_, [](const auto& entry) {
    return entry.first.extension() == ".lionet" && fs::is_empty(entry.second.OpenPath());
  });
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(root_ / "tensorboard", absent)) {
    if (entry.path().extension() == ".lionet" && entry.file_size(absent) > 0) KeepOpen(entry);
  }
}

void Workspace::Watch(std::function<void()> on_restored) {
  on_restored_ = std::move(on_restored);
  KeepOpen(MetricsPath());
  if (IsThere(BestCheckpointPath())) header_hashes_.insert(HeaderHash(BestCheckpointPath()));
  if (access(StateFileOf(BestCheckpointPath()).c_str(), R_OK) == 0) {
    best_files_ = OpenFilesOf(BestCheckpointPath());
  }
  if (const std::vector<int64_t> steps = CheckpointSteps(); !steps.empty()) {
    newest_step_ = steps.back();
  }
  KeepRecordsOpen();
}

bool Workspace::IsIntact() const {
  return lock_.value().IsAt(root_ / ".lock") && checkpoint_dir_ &&
         checkpoint_dir_->IsAt(CheckpointDir()) &&
         (!newest_step_ || IsThere(CheckpointPath(*newest_step_))) &&
         (!kept_open_.contains(MetricsPath().filename()) || IsThere(MetricsPath())) &&
         (best_files_.empty() || IsThere(BestCheckpointPath()));
}

void Workspace::RestoreBest() {
  if (best_files_.empty()) return;
  // The user may have put another there.
  if (IsThere(BestCheckpointPath()) && !HasHad(BestCheckpointPath())) return;
  const fs::path last = best_files_.back().path();
  const fs::path folder = last.filename() == kStateFile
                              ? CheckpointDir() / last.parent_path().filename()
                              : CheckpointDir();
  for (File& file : best_files_) {
    const fs::path path = folder / file.path().filename();
    if (file.IsAt(path)) continue;
    CreateFolder(folder);
    MarkBest(root_);
    PlaceCheckpointFile(file, path);
    file = File(path, O_RDONLY);
  }
}

void Workspace::Restore() try {
  constexpr int kMostNames = 100;
  if (!on_restored_) return;
  if (!restoring_ && IsIntact()) {
    if (since_opening_.seconds() > 1) KeepRecordsOpen();
    return;
  }
  // An `rm -r` that is still at work would fail on the new files.
  if (!std::exchange(restoring_, true)) usleep(200'000);
  for (int number = 0;; ++number) {
    try {
      const std::string suffix = number < 2 ? "" : fmt::format("-{}", number);
      if (TryToSettleIn(number == 0 ? root_ : fs::path(first_root_.string() + suffix))) break;
      throw RunFailed("another job has taken the workspace {}", root_.string());
    } catch (const Error&) {
      if (number == kMostNames) throw;
    }
  }
  for (auto& [name, file] : kept_open_) {
    if (file.IsAt(root_ / name)) continue;
    CreateFolder((root_ / name).parent_path());
    file.CopyTo(root_ / name);
    file = File(root_ / name, O_RDONLY);
  }
  RestoreBest();
  newest_step_.reset();
  restoring_ = false;
  on_restored_();
} catch (const fs::filesystem_error& error) {
  throw RunFailed("cannot read {}: {}", error.path1().string(), error.code().message());
}

}  // namespace lionet
