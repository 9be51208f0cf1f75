#include "store/workspace.h"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::string_view kCheckpointDir = "checkpoint";
constexpr std::string_view kMetrics = "metrics.jsonl";
constexpr std::string_view kProcesses = "processes.json";

std::string Dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string CheckpointName(int64_t step) { return fmt::format("step{}.safetensors", step); }

fs::path TimedMark(const fs::path& workspace, int64_t step) {
  return workspace / kCheckpointDir / fmt::format(".step{}.timed", step);
}

fs::path BestMark(const fs::path& workspace) { return workspace / kCheckpointDir / ".best"; }

// Empty if there is no such folder.
std::vector<std::string> FileNames(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    std::error_code dangling;
    if (entry.is_regular_file(dangling)) names.push_back(entry.path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw BadInput("cannot list {}: {}", folder.string(), error.message());
  }
  return names;
}

std::vector<int64_t> StepsIn(const fs::path& folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : FileNames(folder)) {
    if (!name.starts_with("step")) continue;
    int64_t step = -1;
    std::from_chars(name.data() + 4, name.data() + name.size(), step);
    if (step >= 0 && name == CheckpointName(step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

bool IsOwnLog(std::string_view name) {
  return (name.starts_with("driver") || name.starts_with("worker") || name.starts_with("server")) &&
         name.find(".log") != std::string_view::npos;
}

void Remove(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) throw RunFailed("cannot remove {}: {}", path.string(), error.message());
}

void CreateFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw RunFailed("cannot create {}: {}", path.string(), error.message());
}

// The lock is on a file, and one open for writing, because NFS locks nothing else. The file is
// never removed: two drivers could then each lock a file of that name.
File CreateAndLock(const fs::path& root) {
  try {
    CreateFolder(root);
    File lock(root / ".lock", O_RDWR | O_CREAT);
    if (!lock.TryLock()) {
      throw RunFailed("another `lionet train` is using {}; its processes are listed in {}",
                      root.string(), kProcesses);
    }
    CreateFolder(root / kCheckpointDir);
    CreateFolder(root / "log");
    return lock;
  } catch (const Error& error) {
    throw BadInput("{}. Choose another workspace with --workspace.", error.what());
  }
}

}  // namespace

std::string ToJson(const MetricsLine& line) {
  Json json = {{"phase", line.phase}, {"step", line.step}, {"samples", line.samples}};
  for (const auto& [name, value] : line.values) json[name] = value;
  return Dump(json);
}

fs::path CheckpointPath(const fs::path& workspace, int64_t step) {
  return workspace / kCheckpointDir / CheckpointName(step);
}

std::vector<int64_t> CheckpointSteps(const fs::path& workspace) {
  return StepsIn(workspace / kCheckpointDir);
}

void MarkTimed(const fs::path& workspace, int64_t step, bool timed) {
  if (!timed) return Remove(TimedMark(workspace, step));
  if (std::error_code unknown; fs::exists(CheckpointPath(workspace, step), unknown)) return;
  const File mark(TimedMark(workspace, step), O_WRONLY | O_CREAT);
}

void MarkBest(const fs::path& workspace) {
  const File mark(BestMark(workspace), O_WRONLY | O_CREAT);
}

void PruneTimed(const fs::path& workspace, int kept) {
  std::vector<int64_t> timed = CheckpointSteps(workspace);
  std::error_code unknown;
  std::erase_if(timed,
                [&](int64_t step) { return !fs::exists(TimedMark(workspace, step), unknown); });
  for (int i = 0; i < std::ssize(timed) - kept; ++i) {
    Remove(CheckpointPath(workspace, timed[i]));
    MarkTimed(workspace, timed[i], false);
  }
}

// Also drops any line that a crash or a full disk cut short.
template <typename Predicate>
void Workspace::KeepMetricsIf(Predicate keep) {
  last_step_.clear();
  std::ifstream file(root_ / kMetrics);
  std::string kept;
  bool changed = false;
  for (std::string text; std::getline(file, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool whole = line.is_object() && line["phase"].is_string() && line["step"].is_number();
    if (whole && keep(line["phase"].get<std::string>(), line["step"].get<int64_t>())) {
      int64_t& last = last_step_[line["phase"].get<std::string>()];
      last = std::max(last, line["step"].get<int64_t>());
      kept += text + '\n';
      changed = changed || file.eof();
    } else {
      changed = true;
    }
  }
  if (changed) ReplaceFile(root_ / kMetrics, {kept});
}

Workspace::Workspace(const fs::path& root) : root_(root), lock_(CreateAndLock(root)) {
  RemoveUnfinishedFiles(root_);
  RemoveUnfinishedFiles(root_ / kCheckpointDir);
  KeepMetricsIf([](const std::string& /*phase*/, int64_t /*step*/) { return true; });
}

fs::path Workspace::CheckpointPath(int64_t step) const {
  return lionet::CheckpointPath(root_, step);
}

std::vector<int64_t> Workspace::CheckpointSteps() const { return lionet::CheckpointSteps(root_); }

fs::path Workspace::BestCheckpointPath() const {
  return root_ / kCheckpointDir / "best.safetensors";
}

fs::path Workspace::SupersededDir() const { return root_ / kCheckpointDir / "superseded"; }

void Workspace::Clear() {
  for (const fs::path& folder : {SupersededDir(), root_ / kCheckpointDir}) {
    for (const int64_t step : StepsIn(folder)) {
      Remove(folder / CheckpointName(step));
      MarkTimed(root_, step, false);
    }
  }
  if (fs::exists(BestMark(root_))) Remove(BestCheckpointPath());
  Remove(BestMark(root_));
  for (const std::string& name : FileNames(LogDir())) {
    if (IsOwnLog(name)) Remove(LogDir() / name);
  }
  Remove(root_ / kMetrics);
  Remove(root_ / kProcesses);
  last_step_.clear();
}

std::vector<int64_t> Workspace::RewindTo(int64_t step) {
  std::vector<int64_t> later = CheckpointSteps();
  std::erase_if(later, [&](int64_t other) { return other <= step; });
  for (const int64_t other : later) {
    CreateFolder(SupersededDir());
    std::error_code error;
    fs::rename(CheckpointPath(other), SupersededDir() / CheckpointName(other), error);
    if (error)
      throw RunFailed("cannot move {}: {}", CheckpointPath(other).string(), error.message());
  }
  std::erase_if(unwritten_, [&](const MetricsLine& line) { return line.step > step; });
  KeepMetricsIf([&](const std::string& /*phase*/, int64_t other) { return other <= step; });
  return later;
}

void Workspace::AppendMetrics(const MetricsLine& line) {
  bool cut_short = !unwritten_.empty();
  for (unwritten_.push_back(line); !unwritten_.empty(); unwritten_.pop_front()) {
    const MetricsLine& next = unwritten_.front();
    if (std::exchange(cut_short, false) ||
        (last_step_.contains(next.phase) && next.step <= last_step_[next.phase])) {
      KeepMetricsIf([&](const std::string& phase, int64_t step) {
        return phase != next.phase || step != next.step;
      });
    }
    File(root_ / kMetrics, O_WRONLY | O_CREAT | O_APPEND).Write(ToJson(next) + '\n');
    last_step_[next.phase] = std::max(last_step_[next.phase], next.step);
  }
}

std::vector<double> Workspace::History(const std::string& phase, const std::string& name,
                                       int64_t step) const {
  std::vector<double> figures;
  std::ifstream file(root_ / kMetrics);
  for (std::string text; std::getline(file, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (line.is_object() && line["phase"] == phase && line["step"] < step &&
        line[name].is_number()) {
      figures.push_back(line[name].get<double>());
    }
  }
  return figures;
}

void Workspace::WriteProcesses(const std::vector<ProcessRecord>& processes) const {
  Json list = Json::array();
  for (const ProcessRecord& process : processes) {
    list.push_back({{"role", process.role},
                    {"rank", process.rank},
                    {"host", process.host},
                    {"pid", process.pid}});
  }
  ReplaceFile(root_ / kProcesses, {Dump(list, 2), "\n"});
}

}  // namespace lionet
