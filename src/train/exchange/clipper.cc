#include "train/exchange/clipper.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "net/loss_scale.h"
#include "train/exchange/continuations.h"
#include "train/exchange/exchange.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

// For each grain of the part: 0 where the block holds a running average's sample, else 1. The loss,
// in the place of the scale's gradient, is masked only if the norm's size matters.
std::vector<float> GradientMask(const TrainingPlan& plan, const NormPart& part) {
  std::vector<float> mask(part.floats.size() / kGrain, 1);
  const bool clips = plan.rule().value().clips_norm();
  for (const auto& [parameter, shard, samples] : plan.shards().Within({part.holder}, part.floats)) {
    const bool is_loss = parameter->rule == Parameter::Rule::kLossScale;
    if (parameter->rule != Parameter::Rule::kAverage && !(is_loss && clips)) continue;
    for (int64_t at = samples.first; at < samples.end; at += kGrain) {
      mask[(at - part.floats.first) / kGrain] = 0;
    }
  }
  return mask;
}

// From the sums, in block 0, to the factor, in block 1.
Graph FactorGraph(const TrainingPlan& plan) {
  Graph graph;
  graph.scope.layer = "gradient norm";
  const int64_t parts = std::ssize(plan.buckets().norm_parts());
  const Value scale = plan.scales_loss()
                          ? graph.AddInput({{1}}, {0, parts * uint64_t{sizeof(float)}})
                          : Fill(graph, {1}, kLeastLossScale);
  const Value norm = Sqrt(Sum(graph.AddInput({{parts}}, {0, 0}), 0)) / scale;
  Value factor = 1 / scale;
  if (const UpdaterProto& updater = plan.job().proto().updater(); updater.has_clip_norm()) {
    factor = factor * (updater.clip_norm() / Max(norm, updater.clip_norm()));
  }
  const Value zero_or_nan = norm * 0;
  const Value otherwise = Select(Greater(scale, kLeastLossScale), 0, zero_or_nan);
  graph.AddOutput(Select(Equal(zero_or_nan, 0), factor, otherwise), {1, 0});
  return graph;
}

}  // namespace

bool GradientSize::Diverges() const {
  const bool may_halve = loss_scale.value_or(kLeastLossScale) > kLeastLossScale;
  return !std::isfinite(norm) && !may_halve;
}

Clipper::Clipper(ProcessContext& context)
    : context_(context), plan_(context.plan), parts_(plan_.buckets().norm_parts()) {
  if (parts_.empty()) return;
  if (const Parameter* state = plan_.table().loss_scale()) {
    const Shard& shard = state->shards[0];
    parts_.push_back({shard.group.holder, {shard.offset, shard.offset + 1}});
  }
  sums_.resize(plan_.topology().clients_per_server_group());
  for (Buffer& sums : sums_) sums = context.device.Allocate(parts_.size() * sizeof(float));
  factor_ = context.device.Allocate(sizeof(float));
  factor_program_ = std::make_unique<Program>(context.device, FactorGraph(plan_));
}

std::vector<int> Clipper::PartsWithin(int holder, Range floats) const {
  std::vector<int> within;
  for (int index = 0; index < std::ssize(parts_); ++index) {
    const NormPart& part = parts_[index];
    if (part.holder == holder && part.floats.first >= floats.first &&
        part.floats.end <= floats.end) {
      within.push_back(index);
    }
  }
  return within;
}

Clipper::EnqueueSquares Clipper::CompileSquares(int holder, Range floats) {
  enum { kGradient, kValues, kSums };
  Graph graph;
  graph.scope.layer = "gradient norm";
  for (const int index : PartsWithin(holder, floats)) {
    const NormPart& part = parts_[index];
    const uint64_t offset = (part.floats.first - floats.first) * uint64_t{sizeof(float)};
    const Location to{kSums, index * uint64_t{sizeof(float)}};
    if (index == std::ssize(plan_.buckets().norm_parts())) {
      const Value loss = graph.AddInput({{1}}, {kGradient, offset});
      graph.AddOutput(graph.AddInput({{1}}, {kValues, offset}) + loss * 0, to);
      continue;
    }
    const int64_t grains = part.floats.size() / kGrain;
    Value gradient = graph.AddInput({{grains, kGrain}}, {kGradient, offset});
    if (std::vector<float> mask = GradientMask(plan_, part); std::ranges::count(mask, 0) > 0) {
      gradient = gradient * Constant(graph, {grains, 1}, std::move(mask));
    }
    graph.AddOutput(Sum(Sum(gradient * gradient, 0), 1), to);
  }
  const auto program = std::make_shared<Program>(context_.device, std::move(graph));
  return [this, program](int group, Buffer gradient, Buffer values) {
    program->Enqueue({gradient, values, SumsOf(group)});
  };
}

void Clipper::Share(int group, int64_t step, const std::vector<int>& parts) {
  const Topology& topology = plan_.topology();
  std::set<int> receivers = {group * topology.group_size()};
  for (const Bucket& bucket : plan_.buckets().trained()) {
    receivers.insert(
        topology.ServerProcess(group / topology.clients_per_server_group(), bucket.server));
  }
  for (const NormPart& part : parts_) {
    if (part.holder != kServers) receivers.insert(part.holder);
  }
  receivers.erase(context_.process);
  const std::shared_ptr<Readout> readout = context_.device.backend().StartDownload(SumsOf(group));
  context_.continuations.AfterDownload(readout, [=, this] {
    const std::vector<float> sums = FromFrame(ToFrame(readout, false), parts_.size());
    wire::Header header;
    wire::Squares& squares = *header.mutable_squares();
    squares.set_group(group);
    squares.set_step(step);
    for (const int part : parts) {
      squares.add_parts(part);
      squares.add_sums(sums[part]);
    }
    for (const int process : receivers) context_.endpoint.Send(process, header);
    OnSquares(squares);
  });
}

void Clipper::OnSquares(const wire::Squares& squares) {
  const auto is_known = [&](int part) { return part >= 0 && part < std::ssize(parts_); };
  if (!active() || squares.parts_size() != squares.sums_size() ||
      !std::ranges::all_of(squares.parts(), is_known)) {
    throw RunFailed("sums of squares came for parts that step {} does not have", squares.step());
  }
  tallies_.erase({squares.group(), squares.step() - 2});
  std::map<int, float>& tally = tallies_[{squares.group(), squares.step()}];
  for (int i = 0; i < squares.parts_size(); ++i) tally[squares.parts(i)] = squares.sums(i);
  if (tally.size() == parts_.size() && when_complete_) when_complete_(squares.group());
}

std::optional<std::vector<float>> Clipper::SharedSums(int group, int64_t step) const {
  const auto tally = tallies_.find({group, step});
  if (tally == tallies_.end() || tally->second.size() < parts_.size()) return std::nullopt;
  std::vector<float> sums;
  sums.reserve(tally->second.size());
  for (const auto& entry : tally->second) sums.push_back(entry.second);
  return sums;
}

bool Clipper::TryFactor(int group, int64_t step) {
  const std::optional<std::vector<float>> sums = SharedSums(group, step);
  if (!sums) return false;
  context_.device.Write(*sums, SumsOf(group));
  EnqueueFactor(group);
  return true;
}

GradientSize Clipper::Size(int group, int64_t step) {
  // A worker that holds all the parameters has made all the sums itself, and has shared none.
  std::optional<std::vector<float>> sums = plan_.exchange().holder() == kServers
                                               ? SharedSums(group, step)
                                               : context_.device.Read(sums_[0]);
  while (!sums) {
    context_.handle_messages(true);
    sums = SharedSums(group, step);
  }
  const auto end = sums->begin() + std::ssize(plan_.buckets().norm_parts());
  const auto scale = end != sums->end() ? std::optional(*end) : std::nullopt;
  // The total passes through a float, to overflow where the device's does.
  const auto squares = static_cast<float>(std::accumulate(sums->begin(), end, 0.0));
  return {std::sqrt(squares) / scale.value_or(1), scale};
}

}  // namespace lionet
