#include "train/exchange/reconciler.h"

#include "train/exchange/frames.h"

namespace lionet {

void AddScaled(std::span<float> y, float factor, std::span<const float> x) {
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
}

void Scale(std::span<float> y, float factor) {
#pragma omp simd
  for (size_t i = 0; i < y.size(); ++i) y[i] *= factor;  // NOLINT(modernize-loop-convert)
}

Reconciler::Reconciler(const BucketCopy& copy)
    : context_(copy.context),
      conf_(context_.plan.job().proto().cluster()),
      groups_(context_.plan.topology().server_groups),
      base_(context_.device.Read(copy.values)),
      group_(copy.server_group),
      bucket_(copy.bucket) {
  const Range bucket = context_.plan.buckets()[bucket_].floats;
  for (const auto& [parameter, shard, floats] : context_.plan.shards().Within({kServers}, bucket)) {
    if (parameter->rule != Parameter::Rule::kAverage) continue;
    averages_.push_back({floats.first - bucket.first, floats.end - bucket.first});
  }
}

Reconciler::Outcome Reconciler::AfterUpdate(int64_t step, Buffer values) {
  ++unsent_updates_;
  ++known_updates_;
  const Outcome outcome = OnUpdate(step, values);
  withholds_ = !outcome.publish;
  return outcome;
}

Reconciler::Outcome Reconciler::Finish(Buffer values) {
  finishing_ = true;
  return sent_ ? Outcome{} : Contribute(values, true);
}

Reconciler::Outcome Reconciler::Contribute(Buffer values, bool last) {
  Change change{group_, context_.device.Read(values), std::exchange(unsent_updates_, 0), last};
  if (!is_master()) sent_ = change.floats;
  AddScaled(change.floats, -1, base_);
  if (is_master()) return Merge(std::move(change), values);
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
  return Merge({group, FromFrame(message.frame, base_.size()), sent.updates(), sent.last()},
               values);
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
  return {.publish = withholds_, .foreign_updates = foreign_updates};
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
