#include "driver/workspace_setup.h"

#include <algorithm>

#include "base/fail.h"
#include "base/logging.h"
#include "base/text.h"
#include "driver/best_checkpoint.h"
#include "job/phases.h"
#include "launch/console.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

void RefuseToRemoveInputs(const std::vector<fs::path>& doomed, const Job& job) {
  for (const fs::path& input : PathsReadBy(job)) {
    for (const fs::path& file : doomed) {
      std::error_code absent;
      if (!fs::equivalent(input, file, absent)) continue;
      throw BadInput(
          "starting again would remove {}, which the job reads as its data or `checkpoint_path`; "
          "give another --workspace, or copy that file out of this one",
          input.string());
    }
  }
}

fs::path SetAside(Workspace& workspace, const std::vector<fs::path>& files) {
  fs::path folder = workspace.SetAside(files);
  PrintLine(fmt::format(
      "Moved {} to {}",
      files.size() == 1 ? files[0].filename().string() : Counted(std::ssize(files), "checkpoint"),
      folder.string()));
  return folder;
}

// Makes the best of the candidates best.safetensors, unless the present one is as good.
void ChooseBest(Workspace& workspace, const JobProto& job,
                const std::map<fs::path, MetricsLine>& candidates,
                const std::optional<BestRecord>& present) {
  if (present && !present->validation) return;  // The supervisor validates it first.
  const std::optional<MetricsLine> best = present ? present->validation : std::nullopt;
  std::vector<std::pair<fs::path, MetricsLine>> ranked(candidates.begin(), candidates.end());
  std::ranges::sort(ranked, [&](const auto& a, const auto& b) {
    return Beats(job, a.second, b.second) ||
           (!Beats(job, b.second, a.second) && a.second.step < b.second.step);
  });
  for (const auto& [path, line] : ranked) {
    if (!Beats(job, line, best)) return;
    TensorSource checkpoint;
    try {
      checkpoint = OpenTensors(path);
    } catch (const Error&) {
      continue;
    }
    if (present) SetAside(workspace, {workspace.BestCheckpointPath()});
    AddBestRecord(job.keep_best(), line, checkpoint.metadata);
    MarkBest(workspace.root());
    CopyCheckpoint(checkpoint, workspace.BestCheckpointPath());
    return PrintLine(fmt::format("The best checkpoint so far is {}", path.string()));
  }
}

}  // namespace

std::vector<fs::path> PathsReadBy(const Job& job) {
  std::vector<fs::path> paths = {job.source().path};
  const auto add = [&](const std::string& path) {
    if (!path.empty()) paths.push_back(job.ResolveInput(path));
  };
  std::ranges::for_each(job.proto().checkpoint_path(), add);
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    add(layer.onnx_conf().path());
    add(layer.onnx_conf().evaluation_path());
    if (IsInput(layer)) std::ranges::for_each(NamedFiles(layer), add);
  }
  return paths;
}

void RefuseToOverwrite(const Workspace& workspace) {
  const std::vector<int64_t> steps = workspace.CheckpointSteps();
  const fs::path best = workspace.BestCheckpointPath();
  if (steps.empty() && !ReadBestRecord(best, workspace).value_or(BestRecord{}).step) return;
  throw BadInput(
      "the workspace {} holds {}; give --resume to go on from it, --overwrite to start again, or "
      "another --workspace",
      workspace.root().string(),
      steps.empty() ? "a best checkpoint" : fmt::format("a checkpoint of step {}", steps.back()));
}

// Only now, with the job, the data and the devices known to be sound, is anything removed.
void PrepareWorkspace(Workspace& workspace, const Job& job, const RunOptions& options,
                      int64_t step) {
  const fs::path best_path = workspace.BestCheckpointPath();
  if (options.overwrite) {
    std::vector<fs::path> doomed = workspace.OwnFiles();
    if (job.proto().has_keep_best()) doomed.push_back(best_path);
    RefuseToRemoveInputs(doomed, job);
    workspace.Clear();
  }
  StartLog(workspace.LogDir() / "driver.log");

  // A checkpoint from elsewhere, superseded/ included, may be of another line of training.
  const fs::path source = options.checkpoint ? job.ResolveInput(*options.checkpoint) : "";
  const bool same_line = step >= 0 && (source.empty() || workspace.HasHad(source));
  std::vector<fs::path> aside;
  for (const int64_t other : workspace.CheckpointSteps()) {
    if (other > step || (other == step && !same_line)) {
      aside.push_back(workspace.CheckpointPath(other));
    }
  }
  // A line that is left takes its best along. If that is of this line too, a copy stays. After a
  // kill, the best may be later than the newest checkpoint, and still of its line.
  std::optional<BestRecord> best = ReadBestRecord(best_path, workspace);
  const bool managed = best && (job.proto().has_keep_best() || IsBestMarked(workspace.root()));
  const bool stays = managed && same_line && best->step && (source.empty() || *best->step <= step);
  if (managed && (!stays || !aside.empty())) aside.push_back(best_path);
  if (!aside.empty()) {
    const fs::path folder = SetAside(workspace, aside);
    if (stays) {
      MarkBest(workspace.root());
      DuplicateCheckpoint(folder / best_path.filename(), best_path);
    }
  }
  if (!stays) best.reset();
  if (!source.empty()) MarkTimed(workspace.root(), step, false);  // Its user has a use for it.
  workspace.DropMetricsAfter(step);

  if (job.proto().keep_best().empty()) return;
  std::map<fs::path, MetricsLine> candidates;
  if (same_line) {
    for (const auto& [at, line] : workspace.History("val")) {
      if (IsThere(workspace.CheckpointPath(at))) candidates[workspace.CheckpointPath(at)] = line;
    }
  } else if (!source.empty()) {
    const fs::path beside = BestCheckpointBeside(source);
    const BestRecord record = ReadBestRecord(beside, workspace).value_or(BestRecord{});
    if (record.validation && record.step <= step) candidates[beside] = *record.validation;
  }
  ChooseBest(workspace, job.proto(), candidates, best);
}

}  // namespace lionet
