#include "driver/saved.h"

#include <google/protobuf/text_format.h>

#include <cinttypes>
#include <cstdio>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "data/pins.h"
#include "job/limits.h"
#include "job/phases.h"
#include "job/singa/upgrade.h"
#include "launch/console.h"
#include "store/workspace.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// The N of a file named step<N>..., as both SINGA's and Lionet's checkpoints are.
std::optional<int64_t> StepInName(const fs::path& path) {
  int64_t step = 0;
  const bool named = std::sscanf(path.filename().c_str(), "step%18" SCNd64, &step) == 1;
  return named && step >= 0 ? std::optional(step) : std::nullopt;
}

bool IsSingaName(const fs::path& path) {
  return StepInName(path) && path.filename().string().find("-worker") != std::string::npos;
}

// The newest step that SINGA saved in a workspace, from all its workers' files.
std::optional<Saved> FindSingaCheckpoint(const fs::path& workspace) {
  std::map<int64_t, std::set<fs::path>> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(workspace / "checkpoint", absent)) {
    if (!IsSingaName(entry.path()) || fs::is_empty(entry)) continue;
    steps[StepInName(entry.path()).value_or(0)].insert(entry.path());
  }
  if (steps.empty()) return std::nullopt;
  const std::set<fs::path>& files = steps.rbegin()->second;
  Saved saved(*files.begin(), {});
  for (const fs::path& file : files) saved.checkpoint.tensors.merge(OpenTensors(file).tensors);
  return saved;
}

std::optional<Saved> FindNewest(const fs::path& workspace) {
  const std::vector<int64_t> steps = CheckpointSteps(workspace);
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    try {
      return OpenCheckpoint(CheckpointPath(workspace, *step));
    } catch (const Error& error) {
      if (step + 1 == steps.rend()) throw;
      PrintLine(fmt::format("Taking the checkpoint before: {}", error.what()));
    }
  }
  return FindSingaCheckpoint(workspace);
}

// Whether the newest checkpoint with a sound header was trained under `keep_best`.
bool KeptBest(const fs::path& workspace) {
  for (auto steps = CheckpointSteps(workspace); !steps.empty(); steps.pop_back()) {
    const fs::path file = CheckpointPath(workspace, steps.back());
    const Saved header(file, {{}, ReadCheckpointMetadata(file)});
    if (header.WrittenBy()) return header.WrittenBy()->has_keep_best();
  }
  return false;
}

}  // namespace

std::string Saved::Text(const std::string& key) const {
  const auto found = checkpoint.metadata.find(key);
  return found == checkpoint.metadata.end() ? "" : found->second;
}

std::optional<int64_t> Saved::Number(const std::string& key) const {
  int64_t number = 0;
  return std::istringstream(Text(key)) >> number ? std::optional(number) : std::nullopt;
}

std::string Saved::Vocabulary() const {
  std::istringstream codes(Text("vocabulary"));
  std::string bytes;
  for (int code = 0; codes >> code;) bytes.push_back(static_cast<char>(code));
  return bytes;
}

Saved::Saved(fs::path file, TensorSource contents)
    : path(std::move(file)), checkpoint(std::move(contents)) {
  step = Number("step").value_or(StepInName(path).value_or(0));
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  JobProto job;
  if (!parser.ParseFromString(Text("job"), &job) || !job.has_neuralnet()) return;
  singa::Upgrade(job);
  // Pins that stand in the metadata, or follow from the job.
  for (LayerProto& layer : *job.mutable_neuralnet()->mutable_layer()) {
    // A job without facts is of Lionet 0.1.0, whose attention took all padding to be at the end,
    // and whose runs did not count these formats as data.
    if (layer.attention_conf().has_padding_index() && !job.has_facts()) {
      layer.mutable_attention_conf()->set_padding_at_end(true);
    }
    if (!IsStoreInput(layer)) continue;
    DataFactsProto& facts = *layer.mutable_store_conf()->mutable_facts();
    if (IsTextInput(layer)) {
      if (!Vocabulary().empty()) facts.set_vocabulary(Vocabulary());
      continue;
    }
    if (!job.has_facts()) {
      for (const char* ending : {".bmp", ".tif", ".tiff", ".webp"}) facts.add_skipped(ending);
    }
    if (layer.store_conf().hold_out() > 0 && !facts.has_split()) {
      SplitFactsProto& split = *facts.mutable_split();
      split.set_seed(job.seed());
      if (const auto records = Number("training_records")) split.set_records(*records);
    }
  }
  written_by_ = std::move(job);
}

Saved OpenCheckpoint(const Job& job, const std::string& path) {
  const fs::path file = job.ResolveInput(path);
  if (const std::optional<int64_t> step = StepInName(file);
      step && IsSingaName(file) && !fs::exists(file)) {
    const fs::path name = CheckpointPath("", *step).filename();
    const fs::path own = job.ResolveInput(fs::path(path).replace_filename(name));
    if (fs::exists(own)) return OpenCheckpoint(own);
  }
  return OpenCheckpoint(file);
}

std::optional<Saved> FindInWorkspace(const fs::path& workspace, Pick pick) {
  const fs::path best = BestCheckpointPath(workspace);
  std::error_code absent;
  const bool has_best = fs::exists(best, absent);
  if (!has_best || pick == Pick::kNewest || !KeptBest(workspace)) {
    if (std::optional<Saved> newest = FindNewest(workspace); newest || !has_best) return newest;
  }
  Saved saved = OpenCheckpoint(best);
  if (pick == Pick::kBest) {
    PrintLine(fmt::format("Using the best weights, of step {}: {}", saved.step, best.string()));
  }
  return saved;
}

}  // namespace lionet
