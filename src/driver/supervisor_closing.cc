// How a Supervisor closes a job whose training is over: the last validation, and the test of the
// weights that `lionet test` and `lionet export` will take.
#include "base/logging.h"
#include "base/text.h"
#include "driver/best_checkpoint.h"
#include "driver/evaluation.h"
#include "driver/supervisor.h"

namespace lionet {
namespace {

struct Best {
  JobState state;
  std::optional<MetricsLine> validation;
};

// Nothing if no validation has had the figure, and there is no such file, or one of another net.
std::optional<Best> OpenBest(const TrainingPlan& plan, const Workspace& workspace) try {
  const Saved saved = OpenCheckpoint(workspace.BestCheckpointPath());
  return Best{RestoredState(plan, saved), BestValidation(saved.checkpoint.metadata)};
} catch (const Error& error) {
  Log(error.what());
  return std::nullopt;
}

}  // namespace

TrainResult Supervisor::Conclude() {
  TrainResult result;
  result.step = checkpointer_->newest_step();
  result.checkpoint = workspace_.CheckpointPath(result.step);
  result.signal = StopSignals::Received();
  result.stopped_early = result.step == stop_step_;
  if (!std::exchange(concluding_, true)) {
    if (result.stopped_early) {
      PrintLine(fmt::format("Stopped early at step {}: {}", result.step,
                            early_stopping_.value().Reason()));
    }
    PrintLine(fmt::format("Trained {} in {:.1f} s", Counted(result.step - first_step_, "step"),
                          since_start_.seconds()));
  }
  if (result.signal != 0) return result;
  // The closing figures are of the checkpoint itself, so workers whose values may differ get those.
  const bool evaluates = plan_->Has(kVal) || plan_->Has(kTest);
  if (evaluates && (supervision().workers_drift || now_->stopped_early)) OpenGeneration();

  // The same records give one result. It is a test only if they have chosen nothing.
  const bool chooses = plan_->job().proto().has_keep_best();
  CloseWith(kVal, !validation_is_test_ || chooses, result.step);
  SaveNewest();
  const std::optional<Best> best = chooses ? OpenBest(*plan_, workspace_) : std::nullopt;
  const int64_t step = best ? best->state.step : result.step;
  if (best) PrintLine(fmt::format("The best weights are those of step {}", step));
  const bool is_test = !validation_is_test_ || !chooses;
  if (best && step != result.step && Runs(kTest, is_test)) OpenGeneration(best->state.tensors);
  result.test = CloseWith(kTest, is_test, step);
  if (!is_test && best && best->validation) {
    PrintLine("There is no separate test, as it would read the samples that chose those weights:");
    PrintLine(Describe(*best->validation));
    result.test = ToMetrics(*best->validation);
  }
  SaveNewest();
  result.checkpoint = workspace_.CheckpointPath(result.step);
  return result;
}

// Output layers write their rows even if no figures are wanted.
bool Supervisor::Runs(Phase phase, bool is_reported) const {
  return plan_->Has(phase) && (is_reported || !plan_->AnyNet(phase).output_rows.empty());
}

std::optional<Metrics> Supervisor::CloseWith(Phase phase, bool is_reported, int64_t step) {
  if (!Runs(phase, is_reported)) return std::nullopt;
  StopSignals::ThrowIfReceived();
  MetricsLine line = Evaluate(phase, *plan_, cluster_, &outputs_).line;
  if (!is_reported) return std::nullopt;
  // In TensorBoard, a point at an earlier step would wipe out the curve's later ones.
  const bool goes_back = std::exchange(line.step, step) > step;
  Record(line, !goes_back || plan_->job().proto().test_freq() == 0);
  return ToMetrics(line);
}

}  // namespace lionet
