#include "driver/load_job.h"

#include "base/fail.h"
#include "base/logging.h"
#include "base/plugins.h"
#include "data/epochs.h"
#include "data/pins.h"
#include "data/schema_inference.h"
#include "driver/onnx_graphs.h"
#include "driver/resume.h"
#include "driver/test_input.h"
#include "driver/trained_job.h"
#include "job/phases.h"
#include "launch/console.h"
#include "store/foreign_weights.h"
#include "store/safetensors.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

bool IsWorkspace(const std::string& path) {
  std::error_code absent;
  return fs::is_directory(path, absent) && !IsCheckpointFolder(path);
}

bool IsCheckpoint(const std::string& path) { return IsSafetensors(StateFileOf(path)); }

// The folder that holds `checkpoint/`, from that folder or from anything in it.
fs::path WorkspaceOf(const fs::path& path) {
  std::error_code absent;
  for (fs::path at = fs::weakly_canonical(path, absent); at.has_relative_path();
       at = at.parent_path()) {
    if (fs::is_directory(at / "checkpoint", absent) &&
        (fs::equivalent(at, path, absent) ||
         fs::proximate(path, at, absent).begin()->string() == "checkpoint")) {
      return fs::proximate(at, absent);
    }
  }
  return IsWorkspace(path) ? path : path / "..";
}

JobSource Overridden(JobSource source, const RunOptions& options) {
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  source.patches = options.set;
  if (options.micro_batch)
    source.patches.push_back(fmt::format("micro_batch: {}", *options.micro_batch));
  source.steps = options.steps;
  source.batch = options.batch;
  source.workspace = options.workspace;
  return source;
}

Job ReadJob(const RunOptions& options) {
  if (IsWorkspace(options.job) || IsCheckpoint(options.job)) {
    throw BadInput("{} is a {}, and this command takes the job file", options.job,
                   IsWorkspace(options.job) ? "folder" : "checkpoint");
  }
  try {
    return Job(Overridden(ReadJobFile(options.job), options));
  } catch (const Error&) {
    const std::optional<std::string> kind = DescribeForeignWeights(options.job);
    if (!kind) throw;
    throw BadInput("{} is no job file: it {}", options.job, *kind);
  }
}

// The last file of `checkpoint_path` that records a job, without its tensors.
std::optional<Saved> StartedFrom(const Job& job) {
  const auto& paths = job.proto().checkpoint_path();
  for (int i = paths.size() - 1; i >= 0; --i) {
    const fs::path file = job.ResolveInput(paths[i]);
    Saved saved{file, {{}, ReadCheckpointMetadata(file)}};
    if (saved.WrittenBy()) return saved;
  }
  return std::nullopt;
}

std::optional<JobProto> JobOf(const std::optional<Saved>& saved) {
  return saved ? saved->WrittenBy() : std::nullopt;
}

std::optional<Saved> FindCheckpoint(const Job& job, const RunOptions& options, Pick pick) {
  if (options.checkpoint) return OpenCheckpoint(job, *options.checkpoint);
  return FindInWorkspace(job.workspace(), pick);
}

LoadedJob LoadRecorded(const RunOptions& options, std::optional<Pick> pick) {
  if (!pick || options.workspace || (options.checkpoint && !IsWorkspace(options.job))) {
    throw BadInput("{} already tells the weights; give only one place for them", options.job);
  }
  const fs::path workspace = WorkspaceOf(options.job);
  std::optional<Saved> saved = IsWorkspace(options.job) && !options.checkpoint
                                   ? FindInWorkspace(workspace, *pick)
                                   : OpenCheckpoint(options.checkpoint.value_or(options.job));
  if (!saved) {
    throw BadInput(
        "the folder {} has no checkpoint; give a job file, its workspace or a checkpoint",
        options.job);
  }
  JobSource given;
  given.path = options.job;
  Job job = RecordedJob(*saved, workspace, Overridden(given, options));
  return {std::move(job), std::move(saved)};
}

LoadedJob LoadAsTrained(const RunOptions& options, std::optional<Pick> pick) {
  Job job = ReadJob(options);
  std::optional<Saved> saved = pick ? FindCheckpoint(job, options, *pick) : std::nullopt;
  if (!saved) {
    const std::optional<Saved> parent = StartedFrom(job);
    return {parent ? AsStartedFrom(std::move(job), *parent) : std::move(job), std::nullopt};
  }
  Job restored = AsTrained(std::move(job), *saved, options.checkpoint || options.workspace);
  return {std::move(restored), std::move(saved)};
}

std::vector<Phase> EvaluatedPhases(const Job& job, std::vector<Phase> phases) {
  std::erase_if(phases,
                [&](Phase phase) { return phase != kTrain && !EvaluationSteps(job, phase); });
  return phases;
}

}  // namespace

LoadedJob LoadToTrain(const RunOptions& options) {
  const Job job = ReadJob(options);
  std::optional<Saved> saved =
      options.resume ? FindCheckpoint(job, options, Pick::kNewest) : std::nullopt;
  std::optional<JobProto> trained = JobOf(saved);
  if (saved) CheckTrainsOn(job, *saved, options.checkpoint || options.workspace);
  const std::vector<Phase> phases = EvaluatedPhases(job, {kTrain, kVal, kTest});
  const Job inferred =
      WithSchemas(job, {.phases = phases, .trained = [&] { return trained; }, .print = PrintLine});
  const Job pinned = Pinned(
      WithOnnxGraphs(inferred, trained),
      {phases, trained ? &*trained : nullptr, [&] { return JobOf(StartedFrom(job)); }, PrintLine});
  Job complete = WithEpochsAsSteps(WithRunFacts(pinned, options, saved ? &*saved : nullptr));
  return {std::move(complete), std::move(saved)};
}

LoadedJob FindModel(const RunOptions& options, std::optional<Pick> pick) {
  const bool is_recorded = IsWorkspace(options.job) || IsCheckpoint(options.job);
  return is_recorded ? LoadRecorded(options, pick) : LoadAsTrained(options, pick);
}

LoadedJob LoadToUse(const RunOptions& options, std::optional<Pick> pick, Task task,
                    const TestData& data) {
  return CompleteToUse(FindModel(options, pick), task, data);
}

LoadedJob CompleteToUse(LoadedJob loaded, Task task, const TestData& data) {
  const Job job = data.inputs.empty() ? std::move(loaded.job) : WithTestData(loaded.job, data);
  std::optional<JobProto> trained = JobOf(loaded.saved);
  const std::vector<Phase> phases =
      task == Task::kTest ? EvaluatedPhases(job, {kTest}) : std::vector<Phase>();
  const auto known = [&] { return loaded.saved ? trained : JobOf(StartedFrom(job)); };
  const Job inferred = WithSchemas(job, {.phases = phases, .trained = known, .print = PrintLine});
  return {Pinned(WithOnnxGraphs(inferred, trained),
                 {phases, trained ? &*trained : nullptr, known, PrintLine}),
          std::move(loaded.saved)};
}

LoadedJob LoadModel(RunOptions options) {
  InitLogging();
  options.batch.reset();
  return LoadToUse(options, Pick::kBest, Task::kGenerate);
}

Job LoadToBench(const RunOptions& options) {
  return WithSchemas(WithOnnxGraphs(ReadJob(options)),
                     {.phases = {kTrain}, .only_shapes = true, .print = PrintLine});
}

}  // namespace lionet
