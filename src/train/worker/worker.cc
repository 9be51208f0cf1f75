#include "train/worker/worker.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/fault_point.h"
#include "base/logging.h"
#include "job/phases.h"
#include "train/debug/diagnosis.h"
#include "train/exchange/exchange.h"
#include "train/state/snapshots.h"

namespace lionet {
namespace {

std::map<Phase, Batches> OpenData(const TrainingPlan& plan, int worker) {
  std::map<Phase, Batches> batches;
  for (const Phase phase : plan.phases()) {
    if (!plan.Passes(phase, worker).empty()) batches.try_emplace(phase, plan, phase);
  }
  return batches;
}

}  // namespace

Worker::Worker(ProcessContext& context)
    : context_(context),
      plan_(context.plan),
      rank_(context.process),
      batches_(OpenData(plan_, rank_)),
      replica_(plan_, rank_, context.device),
      exchange_(plan_.exchange().ForWorker(
          {context, replica_.parameters().shared, [this] { CheckHealth(); }})),
      reporter_(context, *exchange_, [this] { CheckHealth(); }) {
  replica_.Capture(*exchange_, context.clipper);
  if (!LayerProbe::RunsOn(plan_, rank_)) return;
  probe_.emplace(context.device, replica_.parameters(), exchange_->NewHooks(),
                 replica_.runner(kTrain).passes()[0], plan_.table().loss_scale());
}

wire::Done Worker::Train(int64_t end_step) {
  PhaseRunner& runner = replica_.runner(kTrain);
  TrainingFeeder feeder(context_, batches_.at(kTrain), runner, {step_, end_step});
  const bool only_timed = plan_.task() == Task::kBench;
  const Stopwatch watch;
  reporter_.StartAt(step_);
  while (MayBeginStep(end_step)) {
    in_step_ = true;
    exchange_->BeginStep(step_);
    if (!only_timed) {
      RunScheduledEvents();
      AwaitVerdict();
      AwaitRoomForSnapshot(end_step);
    }
    RunPasses(feeder);
    in_step_ = false;
    ++step_;
    if (!only_timed) reporter_.AfterStep(runner, step_ - 1);
  }
  exchange_->AwaitValues(step_);
  CheckHealth();
  if (!only_timed) reporter_.ReportUntil(runner, step_);
  context_.device.backend().Finish();
  wire::Done done;
  *done.mutable_traffic() = exchange_->TakeTraffic();
  done.set_seconds(watch.seconds());
  done.set_allocated_bytes(context_.device.allocated_bytes());
  return done;
}

// Between steps, the driver may hold the worker, and name an earlier step to stop at.
// NOLINTNEXTLINE(readability-make-member-function-const): handling a message changes the worker.
bool Worker::MayBeginStep(int64_t end_step) {
  do {
    context_.handle_messages(held_);
  } while (held_);
  return step_ < std::min(end_step, stop_step_);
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
  if (probe_ && ReportDue(job, step_)) ProbeLayers();
  if (step_ == first_step_ || !context_.SaveDue(step_)) return;
  CheckHealth();
  SaveState();
  saved_step_ = step_;
}

// If the job is to stop early, no word comes: the driver saves this step's state, and halts it.
void Worker::AwaitVerdict() {
  if (!VerdictDue(plan_.job().proto(), step_) || !replica_.Runs(kVal)) return;
  while (cleared_step_ < step_) context_.handle_messages(true);
}

// An owner has memory for one snapshot. So a step that leads to the next one waits for the disk.
void Worker::AwaitRoomForSnapshot(int64_t end_step) {
  if (!context_.SaveDue(step_ + 1) && step_ + 1 < std::min(end_step, stop_step_)) return;
  while (!context_.snapshots.IsReleased(saved_step_)) context_.handle_messages(true);
}

// The failure waits until the step before is whole on every server, so that it can be saved.
template <typename Feeder>
std::span<const std::byte> Worker::NextFeed(Feeder& feeder) {
  try {
    return feeder.Next();
  } catch (...) {
    exchange_->AwaitValues(step_);
    CheckHealth();
    throw UnreadableData(CurrentError());
  }
}

// Each pass is forward and backward. The rest of a step happens in the hooks that Replica::Capture
// has had the exchange put into the passes: the first one waits for the step's parameters, and the
// last one sends or sums the gradients, and updates the worker's own parameters.
void Worker::RunPasses(TrainingFeeder& feeder) {
  PhaseRunner& runner = replica_.runner(kTrain);
  const int64_t batch = plan_.BatchSize(kTrain);
  for (size_t pass = 0; pass < runner.passes().size(); ++pass) {
    runner.Run(pass, NextFeed(feeder), batch);
    reporter_.SendRows(kTrain, step_, runner.passes()[pass], runner.executable(pass).rows(),
                       {0, batch}, batch);
  }
}

void Worker::Evaluate(Phase phase, int64_t earlier_passes, bool keeps_samples) {
  if (!replica_.Runs(phase)) return;
  exchange_->AwaitValues(step_);
  context_.device.backend().Finish();
  const Stopwatch watch;
  exchange_->UseModel(true);
  PhaseRunner& runner = replica_.runner(phase);
  const Batches& batches = batches_.at(phase);
  const std::vector<Pass>& passes = runner.passes();
  const int64_t batch = plan_.BatchSize(phase);
  const int64_t steps = EvaluationSteps(plan_.job(), phase).value_or(0);
  const Range positions =
      steps == 0 ? Range{0, batches.size()}
                 : Range{earlier_passes * steps * batch, (earlier_passes + 1) * steps * batch};
  // The copies of the net share out the batches.
  const int per_copy = plan_.exchange().workers_per_copy();
  const Range own =
      Part(CeilDiv(positions.size(), batch), plan_.active_per_group() / per_copy, rank_ / per_copy);
  // An item is one pass of one batch.
  const auto place = [&](int64_t item) {
    const int64_t first = positions.first + (own.first + item / std::ssize(passes)) * batch;
    return BatchPlace{first / batch, {first, std::min(first + batch, positions.end)}};
  };
  const auto is_padding = [&](int64_t item) {
    return passes[item % passes.size()].first_rows[0] >= place(item).positions.size();
  };
  int64_t items = own.size() * std::ssize(passes);
  while (items > 0 && is_padding(items - 1)) --items;

  Tallier tallier;
  std::function<int64_t(int64_t)> record_at;
  if (keeps_samples) record_at = std::bind_front(&Batches::RecordAt, &batches);
  Prefetcher ahead(runner.feed_bytes(), items, [&](int64_t item, std::span<std::byte> feed) {
    batches.Fill(passes[item % passes.size()], place(item), feed);
  });
  for (int64_t item = 0; item < items; ++item) {
    const size_t pass = item % passes.size();
    const Range real = place(item).positions;
    runner.Run(pass, NextFeed(ahead), real.size());
    reporter_.SendRows(phase, step_, passes[pass], runner.executable(pass).rows(),
                       {real.first - positions.first, real.end - positions.first},
                       positions.size());
    runner.Tally(pass, place(item).number, real, record_at, tallier);
    FaultPoint("evaluate", step_);
    reporter_.ShowEvaluation(phase, step_, watch.seconds());
    context_.handle_messages(false);  // Other groups go on, and may need this process's server.
  }
  exchange_->UseModel(false);
  reporter_.ReportEvaluation(runner, step_, std::move(tallier).Finish());
  reporter_.Exclude(watch.seconds());
}

void Worker::ProbeLayers() {
  exchange_->AwaitValues(step_);
  CheckHealth();
  const Stopwatch watch;
  wire::Header header;
  *header.mutable_layer_sizes() =
      probe_.value().Run(batches_.at(kTrain), TrainingPlace(plan_, rank_, step_));
  header.mutable_layer_sizes()->set_step(step_);
  if (rank_ == 0) context_.endpoint.Send(kDriver, header);
  reporter_.Exclude(watch.seconds());
}

void Worker::CheckHealth() {
  const std::optional<int64_t> step =
      plan_.task() == Task::kTrain ? replica_.DivergedAt() : std::nullopt;
  if (!step) return;
  wire::Header header;
  wire::Divergence& divergence = *header.mutable_divergence();
  divergence.set_step(*step);
  divergence.set_group(plan_.topology().GroupOf(rank_));
  // A worker that holds the whole state needs nobody else to replay the step.
  if (std::ranges::count(plan_.exchange().supervision().copies, std::vector{rank_}) > 0) {
    step_ = *step;
    divergence.set_diagnosed(true);
    if (const auto found = Diagnose(plan_.ActiveWorkers())) *divergence.mutable_finding() = *found;
  }
  context_.endpoint.Send(kDriver, header);
  for (;;) context_.handle_messages(true);
}

std::optional<wire::Finding> Worker::Diagnose(const std::vector<int>& workers) {
  exchange_->AwaitValues(step_);
  std::vector<Pass> passes;
  for (const int worker : workers) {
    std::ranges::copy(plan_.Passes(kTrain, worker), std::back_inserter(passes));
  }
  try {
    return lionet::Diagnose(context_.device, replica_.parameters(), exchange_->NewHooks(),
                            batches_.at(kTrain), passes, TrainingPlace(plan_, rank_, step_));
  } catch (const Error& error) {  // Such as a device with no room for a second program.
    Log(fmt::format("cannot replay step {}: {}", step_, error.what()));
    return std::nullopt;
  }
}

wire::Done Worker::Profile() {
  wire::Done done;
  for (const KernelTime& time : replica_.Profile()) {
    wire::KernelTime& entry = *done.add_profile();
    entry.set_layer(time.layer);
    entry.set_op(time.op);
    entry.set_implementation(time.implementation);
    entry.mutable_shape()->Assign(time.shape.begin(), time.shape.end());
    entry.set_flops(time.flops);
    entry.set_bytes(time.bytes);
    entry.set_seconds(time.seconds);
  }
  return done;
}

void Worker::DescribeData(wire::Ready& ready) {
  if (plan_.Has(kTrain)) ready.set_training_records(batches_.at(kTrain).size());
  if (plan_.task() == Task::kBench) return;
  for (const auto& [phase, batches] : batches_) {
    (*ready.mutable_data_fingerprints())[phase] = batches.fingerprint();
  }
}

std::vector<HeldRange> Worker::PrepareToLoad(bool only_frozen) {
  if (only_frozen) return holds_frozen_ ? std::vector<HeldRange>() : replica_.frozen();
  holds_state_ = holds_frozen_ = false;
  std::vector<HeldRange> held = replica_.frozen();
  held.push_back(replica_.own());
  return held;
}

void Worker::Begin(int64_t step) {
  first_step_ = saved_step_ = step_ = step;
  stop_step_ = std::numeric_limits<int64_t>::max();
  cleared_step_ = -1;
  in_step_ = held_ = false;
  holds_state_ = holds_frozen_ = true;
  replica_.Begin(step);
}

// Only the device knows whether the update of the step in flight has been made.
Range Worker::Halt() {
  exchange_->Forget();
  if (replica_.own().floats.size() == 0) return {0, std::numeric_limits<int64_t>::max()};
  if (!holds_state_) return {};
  step_ = replica_.UpdatedUntil().value_or(step_);
  return {step_, step_ + 1};
}

void Worker::SaveState() { context_.snapshots.Add(step_, replica_.own()); }

int64_t Worker::Hold() {
  held_ = true;
  return step_ + (in_step_ ? 1 : 0);
}

void Worker::GoOnUntil(int64_t step) {
  held_ = false;
  stop_step_ = step;
}

}  // namespace lionet
