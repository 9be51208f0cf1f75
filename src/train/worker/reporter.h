// What a worker tells the driver as it goes: its metrics, its output layers' rows, and that it is
// still at work.
#pragma once

#include "base/stopwatch.h"
#include "train/exchange/worker_exchange.h"
#include "train/worker/phase_runner.h"

namespace lionet {

// The steps between training reports: the job's `disp_freq`, or else a round number.
int64_t ReportInterval(const JobProto& job);
inline bool ReportDue(const JobProto& job, int64_t step) {
  return IsDue(step, ReportInterval(job), job.disp_after());
}

// Whether the workers are to wait, after validating `step`, to hear if the job goes on.
inline bool VerdictDue(const JobProto& job, int64_t step) {
  return job.has_early_stopping() && IsDue(step, job.validate_freq(), job.validate_after());
}

class Reporter {
 public:
  // `check_health` comes before each reading of training's metrics, so none is of a diverged step.
  Reporter(ProcessContext& context, WorkerExchange& exchange, Action check_health)
      : context_(context), exchange_(exchange), check_health_(std::move(check_health)) {}

  // The next training report covers the steps from this one on, and the time from now.
  void StartAt(int64_t step);
  // Leaves time that was not spent on training out of that report.
  void Exclude(double seconds) { excluded_seconds_ += seconds; }
  // Sends a report if the job asks for one at `step`, and else shows progress now and then.
  void AfterStep(PhaseRunner& runner, int64_t step);
  // Reports on any steps before `end_step` that no report has covered.
  void ReportUntil(PhaseRunner& runner, int64_t end_step);

  // After each batch of an evaluation, which has taken `seconds` so far.
  void ShowEvaluation(Phase phase, int64_t step, double seconds);
  // Ends an evaluation.
  void ReportEvaluation(PhaseRunner& runner, int64_t step, const tally::Tally& tally);
  // Sends the output layers' rows of a pass that has just run. `batch` is where its real rows lie
  // among the `total` of this step or evaluation.
  void SendRows(Phase phase, int64_t step, const Pass& pass, Buffer rows, Range batch,
                int64_t total);

 private:
  wire::Report TrainingReport(PhaseRunner& runner, int64_t end_step);
  bool IsProgressDue() const;
  void ShowLife();
  void Send(const wire::Header& header);

  ProcessContext& context_;
  WorkerExchange& exchange_;
  Action check_health_;
  int64_t reported_step_ = 0;
  Stopwatch since_report_;
  double excluded_seconds_ = 0;
  Stopwatch since_progress_;
};

}  // namespace lionet
