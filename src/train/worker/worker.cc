#include "train/worker/worker.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "base/cores.h"
#include "base/fail.h"
#include "base/fault_point.h"
#include "base/logging.h"
#include "job/phases.h"
#include "train/debug/diagnosis.h"
#include "train/exchange/frames.h"
#include "train/state/snapshots.h"

namespace lionet {
namespace {

constexpr double kProgressSeconds = 0.2;
// A job that is told to stop waits about this long for an evaluation to end.
constexpr double kShortEvaluationSeconds = 1;
// Few enough for a float to add up a metric of one row with little loss.
constexpr int64_t kStepsBetweenDrains = 1024;

// The groups take the stream's batches in turn, so each has records and draws of its own.
BatchPlace TrainingPlace(const TrainingPlan& plan, int worker, int64_t step) {
  const int64_t number = step * plan.topology().worker_groups + plan.topology().GroupOf(worker);
  const int64_t batch = plan.BatchSize(kTrain);
  return {number, {number * batch, (number + 1) * batch}};
}

// A GPU may take a small net's step faster than one thread can read its batch.
int ReadingThreads(const Batches& batches, const DeviceInfo& device) {
  return device.is_gpu && batches.FillsSideBySide() ? FeedingThreads() : 1;
}

// Gives each training pass its feed. A benchmark's data stays on the device, as the peer's does.
class TrainingFeeder {
 public:
  TrainingFeeder(const TrainingPlan& plan, int worker, PhaseRunner& runner, Range steps,
                 const DeviceInfo& device)
      : plan_(plan), worker_(worker), runner_(runner) {
    const std::vector<Pass>& passes = runner.passes();
    const auto fill = [this, &passes, steps](int64_t item, std::span<std::byte> feed) {
      const int64_t step = steps.first + item / std::ssize(passes);
      runner_.batches().Fill(passes[item % std::ssize(passes)], Place(step), feed);
    };
    if (plan.task() == Task::kTrain) {
      ahead_.emplace(runner.feed_bytes(), steps.size() * std::ssize(passes), fill,
                     ReadingThreads(runner.batches(), device));
      return;
    }
    header_.resize(runner.feed_bytes());
    for (size_t pass = 0; pass < passes.size() && steps.first == 0; ++pass) {
      fill(static_cast<int64_t>(pass), header_);
      runner.Feed(passes[pass], header_, 0);
    }
    header_.resize(CounterOffset(passes[0].first_rows.size()));
  }

  // `next` takes a feed from the Prefetcher.
  template <typename Next>
  void Feed(const Pass& pass, int64_t step, const Next& next) {
    if (!ahead_) runner_.batches().FillHeader(pass, Place(step).number, header_);
    runner_.Feed(pass, ahead_ ? next(*ahead_) : header_, plan_.BatchSize(kTrain));
  }

 private:
  BatchPlace Place(int64_t step) const { return TrainingPlace(plan_, worker_, step); }

  const TrainingPlan& plan_;
  int worker_;
  PhaseRunner& runner_;
  std::optional<Prefetcher> ahead_;
  std::vector<std::byte> header_;
};

}  // namespace

Worker::Worker(ProcessContext& context, Clocks& clocks, Clipper& clipper, Server* server)
    : context_(context),
      plan_(context.plan),
      rank_(context.process),
      device_(context.device),
      endpoint_(context.endpoint),
      clocks_(clocks),
      exchange_(context, server),
      replica_(context, exchange_, clipper) {
  if (!LayerProbe::RunsOn(plan_, rank_)) return;
  probe_.emplace(device_, exchange_, replica_.ParameterBlocks(),
                 replica_.runner(kTrain).passes()[0]);
}

void Worker::DescribeData(wire::Ready& ready) {
  if (plan_.Has(kTrain)) ready.set_training_records(replica_.runner(kTrain).batches().size());
  for (const Phase phase : plan_.phases()) {
    if (!replica_.Runs(phase) || plan_.task() == Task::kBench) continue;
    (*ready.mutable_data_fingerprints())[phase] = replica_.runner(phase).batches().fingerprint();
  }
}

void Worker::Begin(int64_t step) {
  first_step_ = reported_step_ = saved_step_ = step_ = step;
  stop_step_ = std::numeric_limits<int64_t>::max();
  in_step_ = held_ = false;
  holds_state_ = holds_frozen_ = true;
  evaluation_seconds_ = 0;
  replica_.Begin(step);
}

// Only the device knows whether the update of the step in flight has been made.
Range Worker::Halt() {
  exchange_.Forget();
  if (replica_.own().floats.size() == 0) return {0, std::numeric_limits<int64_t>::max()};
  if (!holds_state_) return {};
  step_ = replica_.UpdatedUntil().value_or(step_);
  return {step_, step_ + 1};
}

std::vector<HeldRange> Worker::PrepareToLoad(bool only_frozen) {
  if (only_frozen) return holds_frozen_ ? std::vector<HeldRange>() : replica_.frozen();
  holds_state_ = holds_frozen_ = false;
  std::vector<HeldRange> held = replica_.frozen();
  held.push_back(replica_.own());
  return held;
}

void Worker::SaveOwnState() { context_.snapshots.Add(step_, replica_.own()); }

void Worker::SaveState() {
  if (plan_.OwnBlock(rank_) == rank_) SaveOwnState();
}

// The failure waits until the step before is whole on every server, so that it can be saved.
std::span<const std::byte> Worker::NextFeed(Prefetcher& ahead) {
  try {
    return ahead.Next();
  } catch (...) {
    exchange_.AwaitAllValues(step_);
    CheckHealth();
    throw UnreadableData(CurrentError());
  }
}

wire::Done Worker::Train(int64_t end_step) {
  PhaseRunner& runner = replica_.runner(kTrain);
  TrainingFeeder feeder(plan_, rank_, runner, {step_, end_step}, device_.backend().info());
  const Stopwatch watch;
  since_report_ = {};
  const int64_t start = step_;
  const int64_t batch = plan_.BatchSize(kTrain);
  for (;;) {
    do {
      context_.handle_messages(held_);
    } while (held_);
    if (step_ >= std::min(end_step, stop_step_)) break;
    in_step_ = true;
    AwaitTurn();
    if (plan_.task() == Task::kTrain) {
      RunScheduledEvents();
      AwaitRoomForSnapshot(end_step);
    }
    for (size_t pass = 0; pass < runner.passes().size(); ++pass) {
      feeder.Feed(runner.passes()[pass], step_,
                  [this](Prefetcher& ahead) { return NextFeed(ahead); });
      // The servers keep the last step's values only until this one's gradients come. By the time
      // that the first bucket is here, the device is idle, so looking at it costs nothing.
      if (pass == 0 && !plan_.buckets().empty()) {
        exchange_.AwaitValues(0, step_);
        CheckHealth();
      }
      replica_.Run(kTrain, pass, step_);
      SendRows(kTrain, runner.passes()[pass], {0, batch}, batch);
    }
    if (plan_.buckets().empty()) FaultPoint("step", step_);
    ++step_;
    in_step_ = false;
    if (plan_.task() == Task::kTrain) ReportTraining(false);
  }
  exchange_.AwaitAllValues(step_);
  CheckHealth();
  if (clocks_.binds()) clocks_.Announce(step_);
  if (plan_.task() == Task::kTrain && step_ > start) ReportTraining(true);
  device_.backend().Finish();
  wire::Done done;
  *done.mutable_traffic() = exchange_.TakeTraffic();
  done.set_seconds(watch.seconds());
  done.set_allocated_bytes(device_.allocated_bytes());
  return done;
}

void Worker::AwaitTurn() {
  if (!clocks_.binds()) return;
  exchange_.AwaitAllValues(step_);
  clocks_.Announce(step_);
  exchange_.WaitUntil([&] { return clocks_.MayBegin(step_); });
}

void Worker::CheckHealth() {
  const std::optional<int64_t> step =
      plan_.task() == Task::kTrain ? replica_.DivergedAt() : std::nullopt;
  if (!step) return;
  wire::Header header;
  wire::Divergence& divergence = *header.mutable_divergence();
  divergence.set_step(*step);
  divergence.set_group(plan_.topology().GroupOf(rank_));
  if (plan_.buckets().empty() && !plan_.partitioned()) {
    step_ = *step;
    divergence.set_diagnosed(true);
    if (const auto finding = Diagnose()) *divergence.mutable_finding() = *finding;
  }
  endpoint_.Send(kDriver, header);
  for (;;) context_.handle_messages(true);
}

std::optional<wire::Finding> Worker::Diagnose() {
  exchange_.AwaitAllValues(step_);
  std::vector<Pass> passes;
  for (const int worker : plan_.all_reduces() ? plan_.ActiveWorkers() : std::vector{rank_}) {
    for (const Pass& pass : plan_.Passes(kTrain, worker)) passes.push_back(pass);
  }
  try {
    return lionet::Diagnose(device_, exchange_, replica_.ParameterBlocks(),
                            replica_.runner(kTrain).batches(), passes,
                            TrainingPlace(plan_, rank_, step_));
  } catch (const Error& error) {  // Such as a device with no room for a second program.
    Log(fmt::format("cannot replay step {}: {}", step_, error.what()));
    return std::nullopt;
  }
}

void Worker::ShowLife() {
  if (plan_.topology().RankInGroup(rank_) > 0 || since_progress_.seconds() < kProgressSeconds) {
    return;
  }
  wire::Header header;
  header.set_busy(true);
  endpoint_.Send(kDriver, header);
  since_progress_ = {};
}

void Worker::ShowLongEvaluation(Phase phase) {
  if (since_progress_.seconds() < kProgressSeconds) return;
  wire::Header header;
  header.mutable_progress()->set_phase(phase);
  header.mutable_progress()->set_step(step_);
  endpoint_.Send(kDriver, header);
  since_progress_ = {};
}

void Worker::SendRows(Phase phase, const Pass& pass, Range batch, int64_t total) {
  if (plan_.task() == Task::kBench || plan_.topology().GroupOf(rank_) > 0) return;
  const Buffer block = replica_.runner(phase).compiled(pass).rows;
  for (int index = 0; index < std::ssize(pass.net->output_rows); ++index) {
    const OutputRows& output = pass.net->output_rows[index];
    const MicroBatch& micro_batch = pass.net->micro_batches[output.micro_batch];
    const int64_t first = batch.first + pass.first_rows[output.micro_batch];
    const int64_t count =
        micro_batch.worker == pass.part ? std::min(micro_batch.rows, batch.end - first) : 0;
    const int64_t at_once = std::max<int64_t>(1, kFrameFloats / output.width);
    for (int64_t row = 0; row < count; row += at_once) {
      wire::Header header;
      wire::Rows& rows = *header.mutable_rows();
      rows.set_phase(phase);
      rows.set_step(step_);
      rows.set_output(index);
      rows.set_first(first + row);
      rows.set_total(total);
      endpoint_.Send(kDriver, header,
                     ToFrame(device_, Floats(block, output.floats.first + row * output.width,
                                             std::min(at_once, count - row) * output.width)));
    }
  }
}

void Worker::RunScheduledEvents() {
  const JobProto& job = plan_.job().proto();
  const auto evaluate_if_due = [&](Phase phase, int64_t frequency, int64_t after) {
    if (!IsDue(step_, frequency, after)) return;
    CheckHealth();
    Evaluate(phase, (step_ - after) / frequency);
  };
  evaluate_if_due(kVal, job.validate_freq(), job.validate_after());
  evaluate_if_due(kTest, job.test_freq(), job.test_after());
  if (probe_ && IsDue(step_, job.disp_freq(), job.disp_after())) ProbeLayers();
  if (step_ == first_step_ || !context_.SaveDue(step_)) return;
  CheckHealth();
  SaveState();
  saved_step_ = step_;
}

// An owner has memory for one snapshot. So a step that leads to the next one waits for the disk.
void Worker::AwaitRoomForSnapshot(int64_t end_step) {
  if (!context_.SaveDue(step_ + 1) && step_ + 1 < std::min(end_step, stop_step_)) return;
  while (!context_.snapshots.IsReleased(saved_step_)) context_.handle_messages(true);
}

void Worker::ProbeLayers() {
  exchange_.AwaitAllValues(step_);
  CheckHealth();
  const Stopwatch watch;
  wire::Header header;
  *header.mutable_layer_sizes() =
      probe_.value().Run(replica_.runner(kTrain).batches(), TrainingPlace(plan_, rank_, step_));
  header.mutable_layer_sizes()->set_step(step_);
  if (rank_ == 0) endpoint_.Send(kDriver, header);
  evaluation_seconds_ += watch.seconds();
}

// After a step, or, if `last`, for the steps that no report has covered.
void Worker::ReportTraining(bool last) {
  PhaseRunner& runner = replica_.runner(kTrain);
  const JobProto& job = plan_.job().proto();
  const int64_t step = step_ - 1;
  wire::Header header;
  const auto send = [&](wire::Report& report) {
    CheckHealth();
    report.MergeFrom(runner.Sums(step));
    report.set_steps(step_ - reported_step_);
    report.set_seconds(since_report_.seconds() - evaluation_seconds_);
    endpoint_.Send(kDriver, header);
    since_progress_ = {};
  };
  if (IsDue(step, job.disp_freq(), job.disp_after()) != last) {
    *header.mutable_report()->mutable_traffic() = exchange_.TakeTraffic();
    send(*header.mutable_report());
    Log(fmt::format("trained step {}", step));
    runner.Reset();
    reported_step_ = step_;
    since_report_ = {};
    evaluation_seconds_ = 0;
    return;
  }
  if (last) return;
  if (rank_ == 0 && since_progress_.seconds() > kProgressSeconds) send(*header.mutable_progress());
  if (rank_ > 0) ShowLife();
  if (step_ % kStepsBetweenDrains != 0) return;
  CheckHealth();
  runner.Drain();
}

void Worker::Evaluate(Phase phase, int64_t earlier_passes) {
  if (!replica_.Runs(phase)) return;
  exchange_.AwaitAllValues(step_);
  device_.backend().Finish();
  const Stopwatch watch;
  PhaseRunner& runner = replica_.runner(phase);
  const Pass& pass = runner.passes()[0];
  const int64_t batch = plan_.BatchSize(phase);
  const int64_t steps = EvaluationSteps(plan_.job(), phase).value_or(0);
  const Range positions =
      steps == 0 ? Range{0, runner.batches().size()}
                 : Range{earlier_passes * steps * batch, (earlier_passes + 1) * steps * batch};
  const int64_t batches = CeilDiv(positions.size(), batch);
  const Range own =
      plan_.partitioned() ? Range{0, batches} : Part(batches, plan_.active_per_group(), rank_);
  const auto place = [&](int64_t item) {
    const int64_t first = positions.first + (own.first + item) * batch;
    return BatchPlace{first / batch, {first, std::min(first + batch, positions.end)}};
  };

  Prefetcher ahead(runner.feed_bytes(), own.size(), [&](int64_t item, std::span<std::byte> feed) {
    runner.batches().Fill(pass, place(item), feed);
  });
  for (int64_t item = 0; item < own.size(); ++item) {
    runner.Feed(pass, NextFeed(ahead), place(item).positions.size());
    replica_.Run(phase, 0, step_);
    const Range done = place(item).positions;
    SendRows(phase, pass, {done.first - positions.first, done.end - positions.first},
             positions.size());
    if ((item + 1) % kStepsBetweenDrains == 0) runner.Drain();
    FaultPoint("evaluate", step_);
    watch.seconds() < kShortEvaluationSeconds ? ShowLife() : ShowLongEvaluation(phase);
    context_.handle_messages(false);  // Other groups go on, and may need this process's server.
  }
  wire::Header header;
  *header.mutable_report() = runner.Sums(step_);
  endpoint_.Send(kDriver, header);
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

void Worker::GoOnUntil(int64_t step) {
  held_ = false;
  stop_step_ = step;
}

}  // namespace lionet
