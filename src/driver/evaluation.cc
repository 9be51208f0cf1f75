#include "driver/evaluation.h"

#include "driver/best_checkpoint.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "job/phases.h"
#include "rules/rules.h"
#include "train/worker/batches.h"

namespace lionet {
namespace {

constexpr const char* kValidationDataKey = "validation_data";

// Equal for two phases that read the same records.
std::string RecordsOf(Phase phase, const TrainingPlan& plan, const Cluster& cluster) {
  return fmt::format("{} {}", cluster.ready(0).data_fingerprints().at(phase),
                     EvaluationSteps(plan.job(), phase).value_or(0) * plan.BatchSize(phase));
}

}  // namespace

Evaluation Evaluate(Phase phase, const TrainingPlan& plan, Cluster& cluster, OutputFiles* outputs,
                    bool keep_samples) {
  Reports reports(plan);
  std::optional<Evaluation> evaluation;
  wire::Order order = OrderOf(wire::Order::kEvaluate);
  order.set_phase(phase);
  order.set_keeps_samples(keep_samples);
  cluster.Run(plan.ActiveWorkers(), order, [&](const Message& message) {
    if (auto whole = reports.Add(message)) evaluation = std::move(whole);
    if (message.header.has_rows() && outputs != nullptr) outputs->Add(message);
  });
  return std::move(evaluation).value();
}

Tester::Tester(const LoadedJob& loaded, const RunOptions& options)
    : loaded_(loaded),
      options_(options),
      plan_(loaded.job, {Task::kTest, ChooseTopology(loaded.job, options, Task::kTest),
                         FileStatistics(loaded.job)}) {
  CheckRules(plan_);
}

const Cluster& Tester::Start() {
  Cluster& cluster = cluster_.emplace(plan_, options_);
  BeginFrom(loaded_.saved ? RestoredState(plan_, *loaded_.saved) : FreshState(plan_), plan_,
            cluster);
  return cluster;
}

Evaluation Tester::Run(OutputFiles* outputs, bool keep_samples) {
  Cluster& cluster = cluster_.value();
  Evaluation test = Evaluate(kTest, plan_, cluster, outputs, keep_samples);
  test.is_validation = loaded_.saved && BestValidation(loaded_.saved->checkpoint.metadata) &&
                       loaded_.saved->Text(kValidationDataKey) == RecordsOf(kTest, plan_, cluster);
  cluster.Exit();
  return test;
}

bool ValidationIsTest(const TrainingPlan& plan, const Cluster& cluster) {
  return plan.Has(kVal) && plan.Has(kTest) &&
         RecordsOf(kVal, plan, cluster) == RecordsOf(kTest, plan, cluster);
}

Metadata ValidationData(const TrainingPlan& plan, const Cluster& cluster) {
  if (!plan.job().proto().has_keep_best()) return {};
  return {{kValidationDataKey, RecordsOf(kVal, plan, cluster)}};
}

}  // namespace lionet
