#include "driver/initial_state.h"

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/dataset.h"
#include "driver/weights.h"
#include "launch/console.h"
#include "train/state/state_names.h"

namespace lionet {
namespace {

// Weights mean nothing under another numbering of the bytes.
void CheckVocabulary(const Job& job, const Saved& saved) {
  const std::string trained = saved.Vocabulary();
  if (trained.empty()) return;
  const std::string own = Vocabulary(job);
  if (own.empty() || own.starts_with(trained)) return;
  throw BadInput(
      "{} was trained with another vocabulary, of {} bytes; list those in a file, in their order "
      "(by default the distinct bytes of its text, rising), and name it as `vocab_path`",
      saved.path.string(), trained.size());
}

// `missing` are the parameters that no file of `checkpoint_path` gives.
void CheckMayBeMissing(const TrainingPlan& plan, const std::vector<const Parameter*>& missing,
                       const std::set<std::string>& misfits) {
  const Job& job = plan.job();
  const std::string where = job.Where(job.proto(), "checkpoint_path");
  std::vector<std::string> names;
  std::vector<std::string> frozen;
  for (const Parameter* parameter : missing) {
    names.push_back(parameter->name);
    if (parameter->shards[0].group.frozen) frozen.push_back(parameter->name);
  }
  for (const Parameter* parameter : missing) {
    if (parameter->conf->has_name() && !parameter->conf->has_init() &&
        !misfits.contains(parameter->name)) {
      throw BadInput("{}: parameter '{}' has no `init`, and no file of `checkpoint_path` has it",
                     job.Where(*parameter->conf), parameter->name);
    }
  }
  if (!frozen.empty()) {
    job.RefuseUnlessAllowed(
        kFrozenUnloaded,
        fmt::format("{}: no file of `checkpoint_path` has the frozen {} in the job's shape, so "
                    "they would keep their first, untrained values. Name them as the file does, or "
                    "let them train",
                    where, SomeNames(frozen)));
  }
  PrintLine("Initialised afresh: " + SomeNames(names));
}

}  // namespace

JobState FreshState(const TrainingPlan& plan) {
  const Job& job = plan.job();
  const StartingWeights start = ReadStartingWeights(job, plan.table());
  CheckVocabulary(job, start.merged);
  const std::vector<StateTensor> wanted = ParameterTensors(plan.table());
  if (plan.task() == Task::kTest) return {start.merged.step, FindWeights(job, start, wanted)};
  JobState state{job.proto().step(), FindTensors(start.merged, wanted)};
  std::vector<const Parameter*> missing;
  for (const Parameter& parameter : plan.table().parameters()) {
    if (&parameter == plan.table().loss_scale()) continue;
    if (state.tensors.contains(parameter.name) || start.IsNewAdapter(parameter)) continue;
    missing.push_back(&parameter);
  }
  if (!missing.empty() && !job.proto().checkpoint_path().empty()) {
    CheckMayBeMissing(plan, missing, start.misfits);
  }
  return state;
}

JobState RestoredState(const TrainingPlan& plan, const Saved& saved) {
  const bool trains = plan.task() == Task::kTrain;
  const bool restarts = trains && plan.rule().value().counts_updates() &&
                        plan.job().proto().facts().updater_start() == saved.step;
  std::vector<StateTensor> wanted = StateTensors(plan);
  const auto is_of_updater = [&](const StateTensor& one) { return !HoldsWeights(one); };
  const bool needs_state = std::ranges::any_of(wanted, is_of_updater);
  if (restarts) std::erase_if(wanted, is_of_updater);
  JobState state{saved.step, FindWeights(plan.job(), saved, wanted)};
  CheckVocabulary(plan.job(), saved);
  if (!trains) return state;
  for (const auto& tensor : saved.checkpoint.tensors) {
    if (state.tensors.contains(tensor.first) || tensor.first.starts_with("state/")) continue;
    throw BadInput(
        "{} is of another net: this job has no parameter '{}'. To start from a part of it, use "
        "`checkpoint_path`",
        saved.path.string(), tensor.first);
  }
  const bool has_state = std::ranges::any_of(wanted, [&](const StateTensor& one) {
    return is_of_updater(one) && state.tensors.contains(one.name);
  });
  if (needs_state && !has_state && saved.step > plan.job().proto().step()) {
    PrintLine(
        "The checkpoint has no state of this updater for all that trains, so it starts from zero");
  }
  return state;
}

Metadata CheckpointMetadata(const TrainingPlan& plan, int64_t step, const RunFacts& facts) {
  std::string job;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.PrintToString(plan.job().proto(), &job);
  std::vector<std::string> codes;
  for (const unsigned char byte : facts.vocabulary) codes.push_back(std::to_string(byte));
  return {{"job", job},
          {"lionet_version", Version()},
          {"trained_by", facts.trained_by},
          {"vocabulary", Join(codes, " ")},
          {"step", std::to_string(step)},
          {"rate", fmt::format("{}", plan.rule().value().Rate(step))},
          {"data_fingerprint", std::to_string(facts.data_fingerprint)},
          {"batch_shards", std::to_string(plan.topology().batch_shards)},
          {"threads", std::to_string(facts.threads)},
          {"training_records", std::to_string(facts.training_records)}};
}

}  // namespace lionet
