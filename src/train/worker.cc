#include "train/worker.h"

#include <glog/logging.h>

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "data/prefetcher.h"
#include "job/phases.h"
#include "train/frames.h"

namespace lionet {
namespace {

constexpr double kProgressSeconds = 0.2;
// Few enough for a float to add up a metric of one row with little loss.
constexpr int64_t kStepsBetweenDrains = 1024;

// Gives each training pass its feed. A benchmark's data stays on the device, as the peer's does.
class TrainingFeeder {
 public:
  TrainingFeeder(const Model& model, PhaseRunner& runner, Range steps)
      : runner_(runner), batch_(model.BatchSize(kTrain)) {
    const std::vector<Pass>& passes = runner.passes();
    const auto fill = [this, &passes, steps](int64_t item, std::span<std::byte> feed) {
      const int64_t step = steps.first + item / std::ssize(passes);
      runner_.batches().Fill(passes[item % std::ssize(passes)],
                             {step, {step * batch_, (step + 1) * batch_}}, feed);
    };
    if (model.task() == Task::kTrain) {
      ahead_.emplace(runner.feed_bytes(), steps.size() * std::ssize(passes), fill);
      return;
    }
    header_.resize(runner.feed_bytes());
    for (size_t pass = 0; pass < passes.size() && steps.first == 0; ++pass) {
      fill(static_cast<int64_t>(pass), header_);
      runner.Feed(passes[pass], header_, 0);
    }
    header_.resize(CounterOffset(passes[0].first_rows.size()));
  }

  void Feed(const Pass& pass, int64_t step) {
    if (!ahead_) runner_.batches().FillHeader(pass, step, header_);
    runner_.Feed(pass, ahead_ ? ahead_->Next() : header_, batch_);
  }

 private:
  PhaseRunner& runner_;
  int64_t batch_;
  std::optional<Prefetcher> ahead_;
  std::vector<std::byte> header_;
};

}  // namespace

Worker::Worker(const Model& model, int rank, Device& device, Mailbox& mailbox, Server* server,
               const ServeMail& serve_mail)
    : model_(model),
      rank_(rank),
      device_(device),
      mailbox_(mailbox),
      serve_mail_(serve_mail),
      exchange_(model, rank, device, mailbox, server, serve_mail),
      replica_(model, rank, device, exchange_) {}

int64_t Worker::training_records() {
  return model_.Has(kTrain) ? replica_.runner(kTrain).batches().size() : 0;
}

void Worker::LoadState(const Letter& letter) {
  LoadIntoVersion(device_, letter, replica_.own_version(), {0, model_.table().BlockSize(rank_)});
}

void Worker::SaveState() {
  SendVersion(mailbox_, device_, replica_.own_version(), rank_,
              {0, model_.table().BlockSize(rank_)}, step_);
}

wire::Done Worker::Train(int64_t end_step) {
  PhaseRunner& runner = replica_.runner(kTrain);
  TrainingFeeder feeder(model_, runner, {step_, end_step});
  const Stopwatch watch;
  since_report_ = {};
  const int64_t start = step_;
  for (;;) {
    do {
      serve_mail_(held_);
    } while (held_);
    if (step_ >= std::min(end_step, stop_step_)) break;
    in_step_ = true;
    if (model_.task() == Task::kTrain) RunScheduledEvents();
    for (size_t pass = 0; pass < runner.passes().size(); ++pass) {
      feeder.Feed(runner.passes()[pass], step_);
      replica_.Run(kTrain, pass, step_);
    }
    ++step_;
    in_step_ = false;
    if (model_.task() == Task::kTrain) ReportTraining(false);
  }
  if (model_.task() == Task::kTrain && step_ > start) ReportTraining(true);
  exchange_.AwaitAllValues(step_);
  device_.backend().Finish();
  wire::Done done;
  done.set_seconds(watch.seconds());
  done.set_allocated_bytes(device_.allocated_bytes());
  return done;
}

void Worker::RunScheduledEvents() {
  const JobProto& job = model_.job().proto();
  const auto evaluate_if_due = [&](Phase phase, int64_t frequency, int64_t after) {
    if (!model_.Has(phase) || !Fires(step_, frequency, after)) return;
    Evaluate(phase, (step_ - after) / frequency);
  };
  evaluate_if_due(kVal, job.validate_freq(), job.validate_after());
  evaluate_if_due(kTest, job.test_freq(), job.test_after());
  if (step_ > first_step_ && CheckpointDue(model_, step_)) SaveState();
}

// After a step, or, if `last`, for the steps that no report has covered.
void Worker::ReportTraining(bool last) {
  PhaseRunner& runner = replica_.runner(kTrain);
  const JobProto& job = model_.job().proto();
  const int64_t step = step_ - 1;
  wire::Header header;
  const auto send = [&](wire::Report& report) {
    report = runner.Sums(step);
    report.set_steps(step_ - reported_step_);
    report.set_seconds(since_report_.seconds() - evaluation_seconds_);
    mailbox_.Send(kDriver, header);
    since_progress_ = {};
  };
  if (Fires(step, job.disp_freq(), job.disp_after()) != last) {
    send(*header.mutable_report());
    LOG(INFO) << "trained step " << step;
    runner.Reset();
    reported_step_ = step_;
    since_report_ = {};
    evaluation_seconds_ = 0;
    return;
  }
  if (last) return;
  if (rank_ == 0 && since_progress_.seconds() > kProgressSeconds) send(*header.mutable_progress());
  if (step_ % kStepsBetweenDrains == 0) runner.Drain();
}

void Worker::Evaluate(Phase phase, int64_t earlier_passes) {
  exchange_.AwaitAllValues(step_);
  device_.backend().Finish();
  const Stopwatch watch;
  PhaseRunner& runner = replica_.runner(phase);
  const Pass& pass = runner.passes()[0];
  const int64_t batch = model_.BatchSize(phase);
  const int64_t steps = EvaluationSteps(model_.job(), phase).value_or(0);
  const Range positions =
      steps == 0 ? Range{0, runner.batches().size()}
                 : Range{earlier_passes * steps * batch, (earlier_passes + 1) * steps * batch};
  const int64_t batches = CeilDiv(positions.size(), batch);
  const Range own =
      model_.partitioned() ? Range{0, batches} : Part(batches, model_.active_workers(), rank_);
  const auto place = [&](int64_t item) {
    const int64_t first = positions.first + (own.first + item) * batch;
    return BatchPlace{first / batch, {first, std::min(first + batch, positions.end)}};
  };

  Prefetcher ahead(runner.feed_bytes(), own.size(), [&](int64_t item, std::span<std::byte> feed) {
    runner.batches().Fill(pass, place(item), feed);
  });
  for (int64_t item = 0; item < own.size(); ++item) {
    runner.Feed(pass, ahead.Next(), place(item).positions.size());
    replica_.Run(phase, 0, step_);
    if ((item + 1) % kStepsBetweenDrains == 0) runner.Drain();
  }
  wire::Header header;
  *header.mutable_report() = runner.Sums(step_);
  mailbox_.Send(kDriver, header);
  runner.Reset();
  evaluation_seconds_ += watch.seconds();
}

wire::Done Worker::Profile() {
  wire::Done done;
  for (const KernelTime& time : replica_.Profile()) {
    wire::KernelTime& entry = *done.add_profile();
    entry.set_layer(time.layer);
    entry.set_op(time.op);
    entry.set_implementation(time.implementation);
    entry.set_flops(time.flops);
    entry.set_seconds(time.seconds);
  }
  return done;
}

int64_t Worker::Hold() {
  held_ = true;
  return step_ + (in_step_ ? 1 : 0);
}

void Worker::StopAt(int64_t step) {
  held_ = false;
  stop_step_ = step;
}

}  // namespace lionet
