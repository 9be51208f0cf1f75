#include "store/workspace.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/fail.h"
#include "store/checkpoint_folder.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::string_view kCheckpointDir = "checkpoint";
constexpr std::string_view kSupersededDir = "superseded";
constexpr const char* kBest = "best";
constexpr std::string_view kBestMark = ".best";

std::string Dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string CheckpointName(int64_t step) { return fmt::format("step{}", step); }

fs::path TimedMark(const fs::path& workspace, int64_t step) {
  return workspace / kCheckpointDir / fmt::format(".step{}.timed", step);
}

// Of its files, or else of its folders. Empty if there is no such folder.
std::vector<std::string> NamesIn(const fs::path& folder,
                                 fs::file_type type = fs::file_type::regular) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    std::error_code dangling;
    if (entry.status(dangling).type() == type) names.push_back(entry.path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw BadInput("cannot list {}: {}", folder.string(), error.message());
  }
  return names;
}

// The N of each name that is <prefix><N><suffix>, rising.
std::vector<int64_t> NumbersIn(const std::vector<std::string>& names, std::string_view prefix,
                               std::string_view suffix) {
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    int64_t number = -1;
    std::from_chars(&name[std::min(prefix.size(), name.size())], &name[name.size()], number);
    if (number >= 0 && name == fmt::format("{}{}{}", prefix, number, suffix))
      numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::vector<int64_t> StepsIn(const fs::path& folder) {
  std::vector<std::string> names = NamesIn(folder);
  for (const std::string& name : NamesIn(folder, fs::file_type::directory)) {
    if (IsCheckpointFolder(folder / name)) names.push_back(name + ".safetensors");
  }
  std::vector<int64_t> steps = NumbersIn(names, "step", ".safetensors");
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  return steps;
}

// superseded/, and then its folders 2, 3 and so on.
std::vector<fs::path> SupersededDirs(const fs::path& workspace) {
  const fs::path first = workspace / kCheckpointDir / kSupersededDir;
  if (!IsThere(first)) return {};
  std::vector<fs::path> folders = {first};
  for (const int64_t number : NumbersIn(NamesIn(first, fs::file_type::directory), "", "")) {
    if (number > 1) folders.push_back(first / std::to_string(number));
  }
  return folders;
}

// Whether a crash or a full disk may have left this of one of Lionet's lines. Zeros may follow it.
bool IsStump(const std::string& text) {
  constexpr std::string_view kOpening = R"({"phase":")";
  return kOpening.starts_with(text.substr(0, std::min(text.find('\0'), kOpening.size()))) &&
         !Json::accept(text);
}

void MoveInto(const fs::path& folder, const fs::path& file) {
  MoveFile(file, folder / file.filename());
}

}  // namespace

std::string ToJson(const MetricsLine& line) {
  Json json = {{"phase", line.phase}, {"step", line.step}, {"samples", line.samples}};
  for (const auto& [name, value] : line.values) json[name] = value;
  return Dump(json);
}

std::optional<MetricsLine> ParseMetricsLine(const std::string& text) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json["phase"].is_string() || !json["step"].is_number_integer()) {
    return std::nullopt;
  }
  MetricsLine line{json["phase"].get<std::string>(), json["step"].get<int64_t>(), 0, {}};
  if (json["samples"].is_number_integer()) line.samples = json["samples"].get<int64_t>();
  for (const auto& [name, value] : json.items()) {
    if (name == "step" || name == "samples" || !value.is_number()) continue;
    line.values.emplace_back(name, value.get<double>());
  }
  return line;
}

fs::path BestCheckpointPath(const fs::path& workspace) {
  return CheckpointIn(workspace / kCheckpointDir, kBest);
}

fs::path FolderHolding(const fs::path& checkpoint) {
  const fs::path file = StateFileOf(checkpoint);
  if (file.filename() != kStateFile) return file.parent_path();
  return fs::absolute(file).lexically_normal().parent_path().parent_path();
}

fs::path BestCheckpointBeside(const fs::path& checkpoint) {
  return CheckpointIn(FolderHolding(checkpoint), kBest);
}

fs::path CheckpointPath(const fs::path& workspace, int64_t step) {
  return CheckpointIn(workspace / kCheckpointDir, CheckpointName(step));
}

std::vector<int64_t> CheckpointSteps(const fs::path& workspace) {
  return StepsIn(workspace / kCheckpointDir);
}

void MarkTimed(const fs::path& workspace, int64_t step, bool timed) {
  if (!timed) return RemoveFile(TimedMark(workspace, step));
  if (std::error_code unknown; fs::exists(CheckpointPath(workspace, step), unknown)) return;
  const File mark(TimedMark(workspace, step), O_WRONLY | O_CREAT);
}

void MarkBest(const fs::path& workspace) {
  const File mark(workspace / kCheckpointDir / kBestMark, O_WRONLY | O_CREAT);
}

bool IsBestMarked(const fs::path& workspace) {
  return IsThere(workspace / kCheckpointDir / kBestMark);
}

void PruneTimed(const fs::path& workspace, int kept) {
  std::vector<int64_t> timed = CheckpointSteps(workspace);
  std::error_code unknown;
  std::erase_if(timed,
                [&](int64_t step) { return !fs::exists(TimedMark(workspace, step), unknown); });
  for (int i = 0; i < std::ssize(timed) - kept; ++i) {
    RemoveCheckpoint(CheckpointPath(workspace, timed[i]));
    MarkTimed(workspace, timed[i], false);
  }
}

// Also drops any line that was cut short. Lines that Lionet did not write stay.
template <typename Predicate>
void Workspace::KeepMetricsIf(Predicate keep) {
  last_step_.clear();
  std::ifstream file(MetricsPath());
  std::string kept;
  bool changed = false;
  for (std::string text; std::getline(file, text);) {
    const std::optional<MetricsLine> line = ParseMetricsLine(text);
    if (line ? !keep(*line) : IsStump(text)) {
      changed = true;
      continue;
    }
    if (line) last_step_[line->phase] = std::max(last_step_[line->phase], line->step);
    kept += text + '\n';
    changed = changed || file.eof();
  }
  if (!changed) return;
  ReplaceFile(MetricsPath(), {kept});
  if (on_restored_) KeepOpen(MetricsPath());
}

Workspace::Workspace(fs::path root) : root_(std::move(root)) {
  try {
    if (!TryToLock(root_)) {
      throw RunFailed("another `lionet train` is using {}; its processes are listed in {}",
                      root_.string(), ProcessesPath().filename().string());
    }
  } catch (const Error& error) {
    throw BadInput("{}. Choose another workspace with --workspace.", error.what());
  }
  first_root_ = (fs::absolute(root_) / "").lexically_normal().parent_path();
  RemoveUnfinishedFiles(root_);
  RemoveUnfinishedFiles(CheckpointDir());
  // A mark without its file would have a later file of that name pruned.
  for (const int64_t step : NumbersIn(NamesIn(CheckpointDir()), ".step", ".timed")) {
    if (IsThere(CheckpointPath(step))) continue;
    // A kill may have come while a folder was being pruned.
    const fs::path folder = CheckpointDir() / CheckpointName(step);
    if (std::error_code absent; fs::is_directory(folder, absent)) RemoveCheckpoint(folder);
    MarkTimed(root_, step, false);
  }
  NotePresentCheckpoints();
  KeepMetricsIf([](const MetricsLine& /*line*/) { return true; });
}

fs::path Workspace::CheckpointDir() const { return root_ / kCheckpointDir; }

fs::path Workspace::CheckpointPath(int64_t step) const {
  return lionet::CheckpointPath(root_, step);
}

std::vector<int64_t> Workspace::CheckpointSteps() const { return lionet::CheckpointSteps(root_); }

fs::path Workspace::BestCheckpointPath() const { return lionet::BestCheckpointPath(root_); }

std::vector<fs::path> Workspace::OwnLogs() const {
  static const std::regex kName(R"((driver|(worker|server)\d+)\.log(\.1)?)");
  std::vector<fs::path> logs;
  for (const std::string& name : NamesIn(LogDir())) {
    if (std::regex_match(name, kName)) logs.push_back(LogDir() / name);
  }
  return logs;
}

std::vector<fs::path> Workspace::OwnFiles() const {
  std::vector<fs::path> files = OwnLogs();
  std::vector<fs::path> folders = SupersededDirs(root_);
  folders.push_back(CheckpointDir());
  const auto add = [&](const fs::path& checkpoint) {
    files.push_back(checkpoint);
    if (IsCheckpointFolder(checkpoint)) files.push_back(StateFileOf(checkpoint));
  };
  for (const fs::path& folder : folders) {
    for (const int64_t step : StepsIn(folder)) add(CheckpointIn(folder, CheckpointName(step)));
    if (!IsThere(folder / kBestMark)) continue;
    add(CheckpointIn(folder, kBest));
    files.push_back(folder / kBestMark);
  }
  files.push_back(ProcessesPath());
  return files;
}

void Workspace::Clear() {
  for (const int64_t step : CheckpointSteps()) MarkTimed(root_, step, false);
  std::ranges::for_each(OwnFiles(), RemoveCheckpoint);
  // Each of these goes only if it is empty.
  for (auto folders = SupersededDirs(root_); !folders.empty(); folders.pop_back()) {
    rmdir(folders.back().c_str());
  }
  DropMetricsAfter(-1);
  if (std::error_code absent; fs::is_empty(MetricsPath(), absent)) RemoveFile(MetricsPath());
}

fs::path Workspace::SetAside(const std::vector<fs::path>& checkpoints) {
  const std::vector<fs::path> used = SupersededDirs(root_);
  fs::path folder = CheckpointDir() / kSupersededDir;
  if (!used.empty())
    folder /= std::to_string(used.size() == 1 ? 2 : std::stoll(used.back().filename()) + 1);
  CreateFolder(folder);
  for (const fs::path& file : checkpoints) {
    MoveInto(folder, file);
    if (file.stem() != kBest) continue;
    best_files_.clear();
    if (IsBestMarked(root_)) MoveInto(folder, CheckpointDir() / kBestMark);
  }
  for (const int64_t step : StepsIn(folder)) MarkTimed(root_, step, false);
  return folder;
}

void Workspace::DropMetricsAfter(int64_t step) {
  std::erase_if(unwritten_, [&](const MetricsLine& line) { return line.step > step; });
  Restore();
  KeepMetricsIf([&](const MetricsLine& line) { return line.step <= step; });
}

void Workspace::AppendMetrics(const MetricsLine& line) {
  bool cut_short = !unwritten_.empty();
  unwritten_.push_back(line);
  for (Restore(); !unwritten_.empty(); unwritten_.pop_front()) {
    const MetricsLine& next = unwritten_.front();
    if (std::exchange(cut_short, false) ||
        (last_step_.contains(next.phase) && next.step <= last_step_[next.phase])) {
      KeepMetricsIf([&](const MetricsLine& other) {
        return other.phase != next.phase || other.step != next.step;
      });
    }
    File(MetricsPath(), O_WRONLY | O_CREAT | O_APPEND).Write(ToJson(next) + '\n');
    last_step_[next.phase] = std::max(last_step_[next.phase], next.step);
  }
  if (on_restored_ && !kept_open_.contains(MetricsPath().filename())) KeepOpen(MetricsPath());
}

std::map<int64_t, MetricsLine> Workspace::History(const std::string& phase) const {
  std::map<int64_t, MetricsLine> lines;
  std::ifstream file(MetricsPath());
  for (std::string text; std::getline(file, text);) {
    const std::optional<MetricsLine> line = ParseMetricsLine(text);
    if (line && line->phase == phase) lines[line->step] = *line;
  }
  return lines;
}

void Workspace::WriteProcesses(const std::vector<ProcessRecord>& processes) {
  Restore();
  Json list = Json::array();
  for (const ProcessRecord& process : processes) {
    list.push_back({{"role", process.role},
                    {"rank", process.rank},
                    {"host", process.host},
                    {"pid", process.pid}});
  }
  ReplaceFile(ProcessesPath(), {Dump(list, 2), "\n"});
  if (on_restored_) KeepOpen(ProcessesPath());
}

}  // namespace lionet
