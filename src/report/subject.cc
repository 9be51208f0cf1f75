#include "report/subject.h"

#include <algorithm>

#include "base/text.h"
#include "data/dataset.h"
#include "driver/evaluation.h"
#include "driver/test_input.h"
#include "driver/trained_job.h"
#include "job/findings.h"
#include "job/phases.h"
#include "launch/job_list.h"
#include "store/checkpoint.h"

namespace lionet::report {
namespace {

namespace fs = std::filesystem;

// A job that holds nothing out is scored on at most about this much of its training data.
constexpr int64_t kMostTrainingSamples = 10'000;
constexpr int64_t kMostTrainingTokens = 1 << 17;

// The job whose tests run the layers of `phase` on that phase's data, in the order of its files.
Job TestingInOrder(const Job& job, Phase phase) {
  std::optional<int> steps;
  if (phase == kVal && job.proto().has_validate_steps()) steps = job.proto().validate_steps();
  return WithPhaseAsTest(job, phase, steps, [](const LayerProto& /*layer*/, LayerProto& input) {
    input.mutable_store_conf()->clear_shuffle();
    input.mutable_store_conf()->clear_random_skip();
  });
}

// The job whose test reads only a random part of its data. Nothing if the whole is small enough.
std::optional<Job> WithPartOfTest(const Job& job) {
  JobProto patch;
  for (const LayerProto* layer : job.Layers(kTest)) {
    if (!IsStoreInput(*layer)) continue;
    const int64_t most = IsTextInput(*layer) ? 1 + kMostTrainingTokens / RecordSize(job, *layer)
                                             : kMostTrainingSamples;
    const int64_t steps = 1 + (most - 1) / BatchSize(*layer);
    if (OpenDataset(job, *layer, 0, kTest)->size() <= steps * BatchSize(*layer))
      return std::nullopt;
    patch.set_test_steps(static_cast<int>(steps));
    LayerProto& input = *patch.mutable_neuralnet()->add_layer() = Selector(*layer);
    input.mutable_store_conf()->set_shuffle(true);
  }
  return patch.has_test_steps() ? std::optional(WithFindings(job, patch)) : std::nullopt;
}

Trial Prepare(LoadedJob model, const TestData& data) {
  using Data = Trial::Data;
  const Job& job = model.job;
  if (!data.inputs.empty())
    return {CompleteToUse(std::move(model), Task::kTest, data), Data::kGiven};
  if (EvaluationSteps(job, kTest))
    return {CompleteToUse(std::move(model), Task::kTest), Data::kTest};
  const Phase phase = EvaluationSteps(job, kVal) ? kVal : kTrain;
  LoadedJob whole = CompleteToUse({TestingInOrder(job, phase), model.saved}, Task::kTest);
  // Under `hold_out`, a test reads the part that is kept for it, whichever phase has the layer.
  for (const LayerProto* layer : job.Layers(phase)) {
    const StoreProto& store = layer->store_conf();
    if (store.test_hold_out() > 0 || (phase == kTrain && store.hold_out() > 0)) {
      return {std::move(whole), Data::kTest};
    }
  }
  if (phase == kVal) return {std::move(whole), Data::kValidation};
  std::optional<Job> part = WithPartOfTest(whole.job);
  if (!part) return {std::move(whole), Data::kTraining};
  return {{*std::move(part), std::move(whole.saved)}, Data::kSomeTraining};
}

}  // namespace

std::optional<Run> FindRun(const LoadedJob& model) {
  std::error_code absent;
  Run run{model.job.workspace(), {}, std::nullopt};
  if (model.saved) {
    const fs::path folder = FolderHolding(fs::absolute(model.saved->path));
    if (!fs::equivalent(folder, run.workspace / "checkpoint", absent)) {
      if (folder.filename() != "checkpoint") return std::nullopt;
      run.workspace = fs::proximate(folder.parent_path(), absent);
    }
  }
  run.is_going = std::ranges::any_of(RunningJobs(), [&](const ListedJob& job) {
    return fs::equivalent(job.workspace, run.workspace, absent);
  });
  run.history = ReadHistory(run.workspace);
  for (auto steps = CheckpointSteps(run.workspace); !steps.empty() && !run.newest;
       steps.pop_back()) {
    const fs::path file = CheckpointPath(run.workspace, steps.back());
    Saved header(file, {{}, ReadCheckpointMetadata(file)});
    if (header.WrittenBy()) run.newest = std::move(header);
  }
  return run;
}

Trial Evaluate(LoadedJob model, const ReportOptions& options) {
  Trial trial = Prepare(std::move(model), options.data);
  {
    Tester tester(trial.model, options.run);
    trial.weights = tester.plan().table().WeightCount();
    trial.devices = Join(tester.Start().WorkerDevices(), " and ");
    trial.evaluation = tester.Run(nullptr, /*keep_samples=*/true);
  }
  if (trial.evaluation.is_validation) trial.data = Trial::Data::kValidation;
  // A `test_steps` may go round the data more than once.
  std::vector<SampleResult>& samples = trial.evaluation.samples;
  std::ranges::stable_sort(samples, {}, &SampleResult::record);
  samples.erase(std::ranges::unique(samples, {}, &SampleResult::record).begin(), samples.end());
  return trial;
}

}  // namespace lionet::report
