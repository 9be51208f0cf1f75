#include "train/worker/reporter.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/logging.h"
#include "train/exchange/clipper.h"
#include "train/exchange/frames.h"

namespace lionet {

int64_t ReportInterval(const JobProto& job) {
  constexpr int64_t kMostReports = 25;
  constexpr int64_t kIntervals[] = {1, 2, 5, 10, 20, 50, 100, 200, 500};
  if (job.has_disp_freq()) return job.disp_freq();
  return *std::lower_bound(std::begin(kIntervals), std::end(kIntervals) - 1,
                           CeilDiv(int64_t{job.train_steps()}, kMostReports));
}

void Reporter::StartAt(int64_t step) {
  reported_step_ = step;
  since_report_ = {};
  excluded_seconds_ = 0;
}

void Reporter::AfterStep(PhaseRunner& runner, int64_t step) {
  if (ReportDue(context_.plan.job().proto(), step)) return ReportUntil(runner, step + 1);
  if (context_.process == 0 && IsProgressDue()) {
    wire::Header header;
    *header.mutable_progress() = TrainingReport(runner, step + 1);
    Send(header);
  }
  if (context_.process > 0) ShowLife();
  if ((step + 1) % PhaseRunner::kRunsBetweenDrains != 0) return;
  check_health_();
  runner.Drain();
}

void Reporter::ReportUntil(PhaseRunner& runner, int64_t end_step) {
  if (end_step == reported_step_) return;
  wire::Header header;
  *header.mutable_report() = TrainingReport(runner, end_step);
  const Topology& topology = context_.plan.topology();
  const bool clips = context_.plan.rule().value().clips_norm();
  if ((clips || context_.plan.scales_loss()) && topology.RankInGroup(context_.process) == 0) {
    const auto [norm, scale] =
        context_.clipper.Size(topology.GroupOf(context_.process), end_step - 1);
    // Any other is a skipped step, or a divergence, which whoever updates reports.
    if (clips && std::isfinite(norm)) header.mutable_report()->set_gradient_norm(norm);
    if (scale && std::isfinite(*scale)) header.mutable_report()->set_loss_scale(*scale);
  }
  *header.mutable_report()->mutable_traffic() = exchange_.TakeTraffic();
  Send(header);
  Log(fmt::format("trained step {}", end_step - 1));
  runner.Reset();
  StartAt(end_step);
}

wire::Report Reporter::TrainingReport(PhaseRunner& runner, int64_t end_step) {
  check_health_();
  wire::Report report = runner.Sums(end_step - 1);
  report.set_steps(end_step - reported_step_);
  report.set_seconds(since_report_.seconds() - excluded_seconds_);
  return report;
}

void Reporter::ShowEvaluation(Phase phase, int64_t step, double seconds) {
  // A job that is told to stop waits about this long for an evaluation to end.
  constexpr double kShortSeconds = 1;
  if (seconds < kShortSeconds) return ShowLife();
  if (!IsProgressDue()) return;
  wire::Header header;
  header.mutable_progress()->set_phase(phase);
  header.mutable_progress()->set_step(step);
  Send(header);
}

void Reporter::ReportEvaluation(PhaseRunner& runner, int64_t step, const tally::Tally& tally) {
  constexpr size_t kPartBytes = kFrameFloats * sizeof(float);
  std::string bytes;
  if (!tally.SerializeToString(&bytes)) {
    throw BadInput("one worker's scores for the metrics are past 2 GiB; evaluate fewer samples");
  }
  wire::Header header;
  for (size_t first = 0; first < bytes.size(); first += kPartBytes) {
    header.set_tally(bytes.substr(first, kPartBytes));
    Send(header);
  }
  *header.mutable_report() = runner.Sums(step);
  header.mutable_report()->clear_sums();
  Send(header);
  runner.Reset();
}

bool Reporter::IsProgressDue() const {
  constexpr double kSeconds = 0.2;
  return since_progress_.seconds() >= kSeconds;
}

// The first worker of each group speaks for it.
void Reporter::ShowLife() {
  if (context_.plan.topology().RankInGroup(context_.process) > 0 || !IsProgressDue()) return;
  wire::Header header;
  header.set_busy(true);
  Send(header);
}

void Reporter::Send(const wire::Header& header) {
  context_.endpoint.Send(kDriver, header);
  since_progress_ = {};
}

void Reporter::SendRows(Phase phase, int64_t step, const Pass& pass, Buffer rows, Range batch,
                        int64_t total) {
  const TrainingPlan& plan = context_.plan;
  if (plan.task() == Task::kBench || plan.topology().GroupOf(context_.process) > 0) return;
  for (int index = 0; index < std::ssize(pass.net->output_rows); ++index) {
    const OutputRows& output = pass.net->output_rows[index];
    const MicroBatch& micro_batch = pass.net->micro_batches[output.micro_batch];
    const int64_t first = batch.first + pass.first_rows[output.micro_batch];
    const int64_t count =
        micro_batch.worker == pass.part ? std::min(micro_batch.rows, batch.end - first) : 0;
    const int64_t at_once = std::max<int64_t>(1, kFrameFloats / output.width);
    for (int64_t row = 0; row < count; row += at_once) {
      wire::Header header;
      wire::Rows& message = *header.mutable_rows();
      message.set_phase(phase);
      message.set_step(step);
      message.set_output(index);
      message.set_first(first + row);
      message.set_total(total);
      const Buffer part = Floats(rows, output.floats.first + row * output.width,
                                 std::min(at_once, count - row) * output.width);
      context_.endpoint.Send(kDriver, header, ToFrame(context_.device, part));
    }
  }
}

}  // namespace lionet
