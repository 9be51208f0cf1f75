#include "train/server/reconciler.h"

#include <algorithm>

#include "train/exchange/frames.h"

namespace lionet {
namespace {

// y += factor * x. These run once in many steps, on values that pass through the host anyway.
void AddScaled(std::span<float> y, float factor, std::span<const float> x) {
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
}

void Scale(std::span<float> y, float factor) {
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) y[i] *= factor;  // NOLINT(modernize-loop-convert)
}

std::span<float> Within(std::vector<float>& floats, Range range) {
  return std::span(floats).subspan(range.first, range.size());
}

}  // namespace

Reconciler::Reconciler(ProcessContext& context, int bucket, int server_group, Buffer values,
                       std::vector<float>& momentum)
    : context_(context),
      conf_(context.plan.job().proto().cluster()),
      bucket_(bucket),
      group_(server_group),
      base_(context.device.Read(values)),
      momentum_(momentum) {
  const Range floats = context.plan.buckets()[bucket].floats;
  for (const Parameter& parameter : context.plan.table().parameters()) {
    const int64_t first = parameter.shards[0].offset - floats.first;
    const Range part{std::max<int64_t>(first, 0),
                     std::min(first + ElementCount(parameter.spec.shape), floats.size())};
    if (parameter.rule == Parameter::Rule::kAverage && part.size() > 0) averages_.push_back(part);
  }
}

bool Reconciler::is_master() const { return context_.plan.buckets()[bucket_].master == group_; }

Reconciler::Outcome Reconciler::AfterUpdate(int64_t step, Buffer values) {
  ++unsent_updates_;
  ++known_updates_;
  if (conf_.has_local_sgd()) {
    const bool meets = step % conf_.local_sgd().steps() == 0 || context_.SaveDue(step);
    return meets ? Contribute(values, false) : Outcome{.publish = true};
  }
  if (!is_master() && !sent_ && unsent_updates_ >= conf_.sync_freq()) Contribute(values, false);
  return {.publish = true};
}

Reconciler::Outcome Reconciler::Finish(Buffer values) {
  finishing_ = true;
  if (is_master() && !conf_.has_local_sgd()) {
    return {.finished = ++finished_groups_ == context_.plan.topology().server_groups};
  }
  return sent_ ? Outcome{} : Contribute(values, true);
}

Reconciler::Change Reconciler::TakeChange(Buffer values) {
  Change change{context_.device.Read(values), std::exchange(unsent_updates_, 0)};
  if (!is_master()) sent_ = change.floats;
  AddScaled(change.floats, -1, base_);
  return change;
}

Reconciler::Outcome Reconciler::Contribute(Buffer values, bool last) {
  Change change = TakeChange(values);
  if (is_master()) return AddToMeeting(group_, std::move(change), last, values);
  wire::Header header;
  header.mutable_change()->set_bucket(bucket_);
  header.mutable_change()->set_updates(change.updates);
  header.mutable_change()->set_last(last);
  Post(context_.plan.buckets()[bucket_].master, header,
       ToFrame(change.floats, context_.plan.Bfloat16Wire()));
  return {};
}

Reconciler::Outcome Reconciler::OnMessage(const Message& message, Buffer values) {
  if (message.header.has_merged()) return Adopt(message, values);
  const Topology& topology = context_.plan.topology();
  const int group =
      (message.header.sender() - topology.ServerProcess(0, 0)) / topology.servers_per_group();
  const wire::Change& sent = message.header.change();
  Change change{FromFrame(message.frame, base_.size()), sent.updates()};
  return conf_.has_local_sgd() ? AddToMeeting(group, std::move(change), sent.last(), values)
                               : AddAtOnce(group, std::move(change), sent.last(), values);
}

Reconciler::Outcome Reconciler::AddAtOnce(int group, Change change, bool last, Buffer values) {
  const int groups = context_.plan.topology().server_groups;
  for (const Range average : averages_) Scale(Within(change.floats, average), 1.0F / groups);
  std::vector<float> merged = context_.device.Read(values);
  AddScaled(merged, 1, change.floats);
  context_.device.Write(merged, values);
  known_updates_ += change.updates;
  if (!last) Answer(group, ToFrame(merged));
  return {.finished = last && ++finished_groups_ == groups, .foreign_updates = change.updates};
}

Reconciler::Outcome Reconciler::AddToMeeting(int group, Change change, bool last, Buffer values) {
  const int groups = context_.plan.topology().server_groups;
  meeting_[group] = std::move(change);
  if (std::ssize(meeting_) < groups) return {};

  std::vector<float> mean(base_.size());
  int64_t foreign_updates = 0;
  for (const auto& [member, part] : meeting_) {
    AddScaled(mean, 1.0F / groups, part.floats);
    if (member != group_) foreign_updates += part.updates;
  }
  meeting_.clear();
  known_updates_ += foreign_updates;
  if (foreign_updates > 0) {  // Else the job ends right at a meeting, and momentum must not go on.
    for (const Range average : averages_) {
      AddScaled(Within(base_, average), 1, Within(mean, average));
      Scale(Within(mean, average), 0);
    }
    const LocalSgdProto& outer = conf_.local_sgd();
    Scale(momentum_, outer.outer_momentum());
    AddScaled(momentum_, 1, mean);
    AddScaled(mean, outer.outer_momentum(), momentum_);
    AddScaled(base_, outer.outer_rate(), mean);
    context_.device.Write(base_, values);
  }
  const Frame frame = ToFrame(base_);
  for (int member = 0; member < groups && !last; ++member) {
    if (member != group_) Answer(member, frame);
  }
  return {.publish = !last, .finished = last, .foreign_updates = foreign_updates};
}

Reconciler::Outcome Reconciler::Adopt(const Message& message, Buffer values) {
  std::vector<float> adopted = context_.device.Read(values);
  base_ = FromFrame(message.frame, base_.size());
  AddScaled(adopted, -1, sent_.value());
  AddScaled(adopted, 1, base_);
  context_.device.Write(adopted, values);
  sent_.reset();
  const int64_t known = message.header.merged().updates() + unsent_updates_;
  const int64_t foreign_updates = known - std::exchange(known_updates_, known);
  if (finishing_) Contribute(values, true);
  return {.publish = conf_.has_local_sgd(), .foreign_updates = foreign_updates};
}

void Reconciler::Answer(int group, const Frame& values) {
  wire::Header header;
  header.mutable_merged()->set_bucket(bucket_);
  header.mutable_merged()->set_updates(known_updates_);
  Post(group, header, values);
}

void Reconciler::Post(int group, const wire::Header& header, const Frame& frame) {
  const TrainingPlan& plan = context_.plan;
  sent_bytes_ += frame.bytes().size();
  context_.outbox.Post(plan.topology().ServerProcess(group, plan.buckets()[bucket_].server),
                       bucket_, header, frame);
}

}  // namespace lionet
