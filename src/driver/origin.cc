#include "driver/origin.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <sstream>

#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/survey.h"
#include "data/table/table.h"
#include "driver/weights.h"
#include "job/excerpt.h"
#include "job/limits.h"
#include "job/phases.h"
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
std::optional<Saved> FindSingaCheckpoint(const Job& job) {
  std::map<int64_t, std::set<fs::path>> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(job.workspace() / "checkpoint", absent)) {
    if (!IsSingaName(entry.path()) || fs::is_empty(entry)) continue;
    steps[StepInName(entry.path()).value_or(0)].insert(entry.path());
  }
  if (steps.empty()) return std::nullopt;
  const auto& [step, files] = *steps.rbegin();
  Saved saved{*files.begin(), {}, step};
  for (const fs::path& file : files) saved.checkpoint.tensors.merge(ReadCheckpoint(file).tensors);
  return saved;
}

std::vector<std::string> Missing(const Model& model, const std::set<std::string>& loaded) {
  std::vector<std::string> names;
  for (const Parameter& parameter : model.table().parameters()) {
    if (!loaded.contains(parameter.name)) names.push_back(parameter.name);
  }
  return names;
}

// Weights mean nothing under another numbering of the bytes.
void CheckVocabulary(const Model& model, const Saved& saved) {
  const std::string trained = saved.Vocabulary();
  if (trained.empty()) return;
  const std::string own = Vocabulary(model.job());
  if (own.empty() || own.starts_with(trained)) return;
  throw BadInput(
      "{} was trained with another vocabulary, of {} bytes; list those in a file, in their order "
      "(by default the distinct bytes of its text, rising), and name it as `vocab_path`",
      saved.path.string(), trained.size());
}

// The classes, then the columns with their categories, for comparing and for messages.
std::string Numbering(const DataFactsProto& facts, bool with_classes, bool with_columns) {
  std::vector<std::string> parts;
  const auto list = [](const auto& names) { return Join({names.begin(), names.end()}); };
  if (with_classes) parts.push_back("classes " + list(facts.class_name()));
  if (!with_columns) return Join(parts);
  for (const auto* columns : {&facts.feature(), &facts.target()}) {
    for (const ColumnFactsProto& column : *columns) {
      parts.push_back(Lowered(column.name()) +
                      (column.category().empty() ? "" : " (" + list(column.category()) + ")"));
    }
  }
  return Join(parts, "; ");
}

// Nor do they under another numbering of the classes, columns or categories.
void CheckClasses(const Job& job, const Saved& saved) {
  const JobProto before = saved.WrittenBy().value_or(JobProto());
  for (const LayerProto* layer : job.Layers(kTrain)) {
    const LayerProto* earlier = IsStoreInput(*layer) ? TrainingInput(before, *layer) : nullptr;
    if (earlier == nullptr) continue;
    const DataFactsProto& then = earlier->store_conf().facts();
    const DataFactsProto& now = layer->store_conf().facts();
    // Numbered classes may be given names later.
    const bool named = then.class_name_size() > 0 && now.class_name_size() > 0;
    // And a CSV of numbers may gain or lose its header.
    const bool columns = (then.feature_size() > 0 && now.feature_size() > 0) ||
                         IsTable(earlier->store_conf()) || IsTable(layer->store_conf());
    const std::string was = Numbering(then, named, columns);
    const std::string is = Numbering(now, named, columns);
    if (was == is || was.empty() || is.empty()) continue;
    const auto same = static_cast<size_t>(std::ranges::mismatch(was, is).in1 - was.begin());
    const size_t from = same > 60 ? same - 30 : 0;
    throw BadInput(
        "{} was trained with other classes or columns: it has \"{}\" where the data has \"{}\". To "
        "train on other data from these weights, name it in `checkpoint_path`, with a new "
        "workspace",
        saved.path.string(), Excerpt(was.substr(from)), Excerpt(is.substr(from)));
  }
}

std::optional<Saved> FindNewest(const Job& job, const RunOptions& options, bool quietly) {
  if (options.checkpoint) return OpenCheckpoint(job, *options.checkpoint);
  const std::vector<int64_t> steps = CheckpointSteps(job.workspace());
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    try {
      return OpenCheckpoint(job, CheckpointPath(job.workspace(), *step));
    } catch (const Error& error) {
      if (step + 1 == steps.rend()) throw;
      if (!quietly) Say(fmt::format("Taking the checkpoint before: {}", error.what()));
    }
  }
  return FindSingaCheckpoint(job);
}

}  // namespace

std::optional<JobProto> Saved::WrittenBy() const {
  const auto text = checkpoint.metadata.find("job");
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  JobProto job;
  if (text == checkpoint.metadata.end() || !parser.ParseFromString(text->second, &job)) {
    return std::nullopt;
  }
  return job;
}

std::string Saved::Vocabulary() const {
  const auto found = checkpoint.metadata.find("vocabulary");
  std::istringstream codes(found == checkpoint.metadata.end() ? "" : found->second);
  std::string bytes;
  for (int code = 0; codes >> code;) bytes.push_back(static_cast<char>(code));
  return bytes;
}

std::optional<int64_t> Saved::Number(const std::string& key) const {
  const auto found = checkpoint.metadata.find(key);
  int64_t number = 0;
  if (found == checkpoint.metadata.end() || !(std::istringstream(found->second) >> number)) {
    return std::nullopt;
  }
  return number;
}

Saved OpenCheckpoint(const Job& job, const std::string& path) {
  fs::path file = job.ResolveInput(path);
  const std::optional<int64_t> step = StepInName(file);
  if (step && IsSingaName(file) && !fs::exists(file)) {
    const fs::path name = CheckpointPath("", *step).filename();
    const fs::path own = job.ResolveInput(fs::path(path).replace_filename(name));
    if (fs::exists(own)) file = own;
  }
  Saved saved{file, ReadCheckpoint(file)};
  saved.step = saved.Number("step").value_or(step.value_or(0));
  return saved;
}

std::optional<Saved> FindCheckpoint(const Job& job, const RunOptions& options) {
  return FindNewest(job, options, false);
}

std::optional<JobProto> TrainedJob(const Job& job, const RunOptions& options) {
  if (const std::optional<Saved> saved = FindNewest(job, options, true)) return saved->WrittenBy();
  const auto& paths = job.proto().checkpoint_path();
  for (int i = paths.size() - 1; i >= 0; --i) {
    if (std::optional<JobProto> found = OpenCheckpoint(job, paths[i]).WrittenBy()) return found;
  }
  return std::nullopt;
}

JobState FreshState(const Model& model) {
  const Job& job = model.job();
  JobState state(model, job.proto().step());
  std::set<std::string> loaded;
  std::set<std::string> misfits;
  for (int i = 0; i < job.proto().checkpoint_path_size(); ++i) {
    try {
      Saved saved = OpenCheckpoint(job, job.proto().checkpoint_path(i));
      CheckVocabulary(model, saved);
      if (model.task() == Task::kTest) CheckClasses(job, saved);
      misfits.merge(KeepFitting(model.table(), saved));
      loaded.merge(LoadParameters(model, saved.checkpoint, saved.path, false, state));
      if (model.task() == Task::kTest) state.step = saved.step;
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("{}: {}", job.Where(job.proto(), "checkpoint_path", i),
                                            error.what()));
    }
  }
  const bool from_files = job.proto().checkpoint_path_size() > 0;
  const std::vector<std::string> missing = Missing(model, loaded);
  if (!model.rule() && !missing.empty()) {
    throw BadInput("{}: no file of `checkpoint_path` has {}",
                   job.Where(job.proto(), "checkpoint_path"), Join(missing));
  }
  for (const Parameter& parameter : model.table().parameters()) {
    if (loaded.contains(parameter.name)) continue;
    if (from_files && parameter.conf->has_name() && !parameter.conf->has_init() &&
        !misfits.contains(parameter.name)) {
      throw BadInput("{}: parameter '{}' has no `init`, and no file of `checkpoint_path` has it",
                     job.Where(*parameter.conf), parameter.name);
    }
    InitializeParameter(model, parameter, state);
  }
  if (from_files && !missing.empty()) Say("Initialised afresh: " + SomeNames(missing));
  return state;
}

JobState RestoredState(const Model& model, const Saved& saved) {
  const bool trains = model.task() == Task::kTrain;
  CheckClasses(model.job(), saved);
  JobState state(model, saved.step);
  const std::set<std::string> loaded =
      LoadParameters(model, saved.checkpoint, saved.path, trains, state);
  if (const std::vector<std::string> missing = Missing(model, loaded); !missing.empty()) {
    throw BadInput("{} is of another net: it lacks {}", saved.path.string(), Join(missing));
  }
  CheckVocabulary(model, saved);
  if (!trains) return state;
  for (const auto& tensor : saved.checkpoint.tensors) {
    if (loaded.contains(tensor.first) || tensor.first.starts_with("state/")) continue;
    throw BadInput(
        "{} is of another net: this job has no parameter '{}'. To start from a part of it, use "
        "`checkpoint_path`",
        saved.path.string(), tensor.first);
  }
  if (model.slots() > 1 && loaded.size() == model.table().parameters().size()) {
    Say("The checkpoint has no state of this updater, which starts from zero");
  }
  return state;
}

std::map<std::string, std::string> CheckpointMetadata(const Model& model, int64_t step,
                                                      const RunFacts& facts) {
  std::string job;
  google::protobuf::TextFormat::PrintToString(model.job().proto(), &job);
  std::vector<std::string> codes;
  for (const unsigned char byte : facts.vocabulary) codes.push_back(std::to_string(byte));
  return {{"job", job},
          {"vocabulary", Join(codes, " ")},
          {"step", std::to_string(step)},
          {"batch_shards", std::to_string(model.topology().batch_shards)},
          {"threads", std::to_string(facts.threads)},
          {"training_records", std::to_string(facts.training_records)}};
}

void CompareWithSaved(const Model& model, const Saved& saved, const RunFacts& facts) {
  const int64_t records = saved.Number("training_records").value_or(facts.training_records);
  if (records != facts.training_records) {
    throw BadInput(
        "{} was trained on {} samples, but the data has {}. To train on other data from these "
        "weights, name it in `checkpoint_path`, with a new workspace",
        saved.path.string(), records, facts.training_records);
  }
  if (const int64_t threads = saved.Number("threads").value_or(facts.threads);
      threads != facts.threads) {
    Say(fmt::format("Changed: threads a worker: {} -> {}, so the last bits may differ", threads,
                    facts.threads));
  }
  const std::optional<JobProto> before = saved.WrittenBy();
  if (!before) return;
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(*before, model.job().proto());
  }
  std::istringstream lines(report);
  bool other_facts = false;
  for (std::string line; std::getline(lines, line);) {
    const bool is_fact = line.find("store_conf.facts") != std::string::npos;
    if (!is_fact) Say("In the job, " + line);
    const bool names_columns =
        line.starts_with("added") && line.find("feature") != std::string::npos;
    other_facts |= is_fact && !names_columns;
  }
  if (other_facts) Say("Changed: the data's column statistics, class names or skipped images");
}

}  // namespace lionet
