#include "driver/resume.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/fail.h"
#include "data/dataset.h"
#include "driver/early_stopping.h"
#include "driver/precision.h"
#include "job/findings.h"
#include "job/phases.h"
#include "launch/console.h"
#include "train/state/state_names.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// The rows of a worker group's batch; 0 if there is no input.
int64_t TrainingBatch(const JobProto& job) {
  for (const LayerProto& layer : job.neuralnet().layer()) {
    if (InPhase(layer, kTrain) && BatchSize(layer) > 0) return BatchSize(layer);
  }
  return 0;
}

// An updater that counts its updates has one count for all parameters. So it starts again unless
// the checkpoint has its whole state: after another updater, or if a parameter was frozen.
bool UpdaterRestarts(const Job& job, const Saved& saved) {
  const UpdateRule rule(job);
  if (!rule.counts_updates()) return false;
  const int64_t batch = PhaseBatchSize(job, kTrain);
  ParameterTable table(0);
  BuildNet(job, {kTrain, batch, {{batch, 0}}, 1, nullptr}, table);
  return std::ranges::any_of(table.parameters(), [&](const Parameter& parameter) {
    for (int slot = 1; slot <= std::ssize(rule.state_names()); ++slot) {
      if (slot == rule.model_slot() || !rule.Uses(parameter, slot)) continue;
      const std::string name = StateName(parameter.name, rule.state_names()[slot - 1]);
      if (!saved.checkpoint.tensors.contains(name)) return true;
    }
    return false;
  });
}

// Data that is too large to be checked at the start may stop a job at a bad record. The job must
// be able to go on without it.
bool LostBadRecords(const Job& job, int64_t before, int64_t now) {
  return std::ranges::any_of(job.Layers(kTrain), [&](const LayerProto* layer) {
    if (TraitsOf(*layer).role != Role::kInput) return false;
    const int64_t skipped =
        std::ranges::count_if(layer->store_conf().facts().skipped(),
                              [](const std::string& name) { return !name.starts_with('.'); });
    return now < before && before - now <= skipped + 1 + before / 100 &&
           (skipped > 0 || OpenDataset(job, *layer, 0)->streams());
  });
}

void CompareData(const Job& job, const Saved& saved, const RunFacts& facts) {
  const int64_t records = saved.Number("training_records").value_or(facts.training_records);
  const std::string fingerprint = saved.Text("data_fingerprint");
  if (records != facts.training_records) {
    if (!LostBadRecords(job, records, facts.training_records)) {
      throw BadInput(
          "{} was trained on {} samples, but the data has {}. To train on other data from these "
          "weights, name it in `checkpoint_path`, with a new workspace",
          saved.path.string(), records, facts.training_records);
    }
    PrintLine(fmt::format("Changed: training samples: {} -> {}", records, facts.training_records));
  } else if (!fingerprint.empty() && fingerprint != std::to_string(facts.data_fingerprint)) {
    PrintLine("Changed: the training data, though not its number of samples");
  }
}

void CompareRate(const TrainingPlan& plan, const Saved& saved) {
  const double now = plan.rule().value().Rate(saved.step);
  double before = 0;
  if (!(std::istringstream(saved.Text("rate")) >> before) ||
      std::abs(now - before) <= 0.01 * std::max(now, before)) {
    return;
  }
  PrintLine(fmt::format("Changed: at step {}, the learning rate jumps from {:.3g} to {:.3g}",
                        saved.step, before, now));
}

}  // namespace

Job WithRunFacts(const Job& job, const RunOptions& options, const Saved* saved) {
  JobProto patch;
  RunFactsProto& run = *patch.mutable_facts();
  const int64_t groups = options.workers ? 1 : job.proto().cluster().nworker_groups();
  const int64_t per_step = TrainingBatch(job.proto()) * groups;
  run.set_updater_start(job.proto().step());
  if (saved != nullptr) {
    const JobProto before = saved->WrittenBy().value_or(job.proto());
    run = before.facts();
    const int64_t earlier =
        run.has_samples_per_step() ? run.samples_per_step() : TrainingBatch(before) * groups;
    if (earlier != per_step) {
      run.set_samples_before(run.samples_before() + (saved->step - run.batch_start()) * earlier);
      run.set_batch_start(saved->step);
    }
    if (UpdaterRestarts(job, *saved)) run.set_updater_start(saved->step);
  }
  run.set_samples_per_step(per_step);
  const fs::path workspace = fs::absolute(job.workspace());
  std::error_code unknown;
  run.set_job_file(fs::proximate(job.source().path, workspace, unknown).string());
  run.set_working_directory(fs::proximate(".", workspace, unknown).string());
  AddEarlyStoppingDefaults(job.proto(), patch);
  return WithPrecisionKept(WithFindings(job, patch), options, saved);
}

void CompareWithSaved(const TrainingPlan& plan, const Saved& saved, const RunFacts& facts) {
  CompareData(plan.job(), saved, facts);
  if (const int64_t threads = saved.Number("threads").value_or(facts.threads);
      threads != facts.threads) {
    PrintLine(fmt::format("Changed: threads a worker: {} -> {}, so the last bits may differ",
                          threads, facts.threads));
  }
  if (const int shards = plan.topology().batch_shards;
      shards != saved.Number("batch_shards").value_or(shards)) {
    PrintLine(fmt::format("Changed: micro-batches a step: {} -> {}, so the last bits may differ",
                          saved.Text("batch_shards"), shards));
  }
  const std::optional<JobProto>& before = saved.WrittenBy();
  if (!before) return;
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(WithoutFacts(*before), WithoutFacts(plan.job().proto()));
  }
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) PrintLine("In the job, " + line);
  CompareRate(plan, saved);
}

}  // namespace lionet
