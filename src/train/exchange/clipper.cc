#include "train/exchange/clipper.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "train/exchange/continuations.h"
#include "train/exchange/exchange.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

// For each grain of the part: 0 where the block holds a running average's sample, else 1.
std::vector<float> GradientMask(const ShardIndex& shards, const NormPart& part) {
  std::vector<float> mask(part.floats.size() / kGrain, 1);
  for (const auto& [parameter, shard, samples] : shards.Within({part.holder}, part.floats)) {
    if (parameter->rule != Parameter::Rule::kAverage) continue;
    for (int64_t at = samples.first; at < samples.end; at += kGrain) {
      mask[(at - part.floats.first) / kGrain] = 0;
    }
  }
  return mask;
}

}  // namespace

Clipper::Clipper(ProcessContext& context) : context_(context), plan_(context.plan) {
  const int64_t parts = std::ssize(plan_.buckets().norm_parts());
  if (parts == 0) return;
  sums_.resize(plan_.topology().clients_per_server_group());
  for (Buffer& sums : sums_) sums = context.device.Allocate(parts * sizeof(float));
  factor_ = context.device.Allocate(sizeof(float));
  Graph graph;
  graph.scope.layer = "clip_norm";
  const float limit = plan_.job().proto().updater().clip_norm();
  const Value norm = Sqrt(Sum(graph.AddInput({{parts}}, {0, 0}), 0));
  graph.AddOutput(limit / Max(norm, limit) + norm * 0, {1, 0});
  factor_program_ = std::make_unique<Program>(context.device, std::move(graph));
}

std::vector<int> Clipper::PartsWithin(int holder, Range floats) const {
  std::vector<int> within;
  for (int index = 0; index < std::ssize(plan_.buckets().norm_parts()); ++index) {
    const NormPart& part = plan_.buckets().norm_parts()[index];
    if (part.holder == holder && part.floats.first >= floats.first &&
        part.floats.end <= floats.end) {
      within.push_back(index);
    }
  }
  return within;
}

std::function<void(int, Buffer)> Clipper::CompileSquares(int holder, Range floats) {
  Graph graph;
  graph.scope.layer = "clip_norm";
  for (const int index : PartsWithin(holder, floats)) {
    const NormPart& part = plan_.buckets().norm_parts()[index];
    const int64_t grains = part.floats.size() / kGrain;
    Value gradient = graph.AddInput(
        {{grains, kGrain}}, {0, (part.floats.first - floats.first) * uint64_t{sizeof(float)}});
    if (std::vector<float> mask = GradientMask(plan_.shards(), part);
        std::ranges::count(mask, 0) > 0) {
      gradient = gradient * Constant(graph, {grains, 1}, std::move(mask));
    }
    graph.AddOutput(Sum(Sum(gradient * gradient, 0), 1), {1, index * uint64_t{sizeof(float)}});
  }
  const auto program = std::make_shared<Program>(context_.device, std::move(graph));
  return [this, program](int group, Buffer gradient) {
    program->Enqueue({gradient, SumsOf(group)});
  };
}

void Clipper::Share(int group, int64_t step, const std::vector<int>& parts) {
  const Topology& topology = plan_.topology();
  std::set<int> receivers = {group * topology.group_size()};
  for (const Bucket& bucket : plan_.buckets().trained()) {
    receivers.insert(
        topology.ServerProcess(group / topology.clients_per_server_group(), bucket.server));
  }
  for (const NormPart& part : plan_.buckets().norm_parts()) {
    if (part.holder != kServers) receivers.insert(part.holder);
  }
  receivers.erase(context_.process);
  const std::shared_ptr<Readout> readout = context_.device.backend().StartDownload(SumsOf(group));
  context_.continuations.AfterDownload(readout, [=, this] {
    const std::vector<float> sums =
        FromFrame(ToFrame(readout, false), plan_.buckets().norm_parts().size());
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
  const auto is_known = [&](int part) {
    return part >= 0 && part < std::ssize(plan_.buckets().norm_parts());
  };
  if (!active() || squares.parts_size() != squares.sums_size() ||
      !std::ranges::all_of(squares.parts(), is_known)) {
    throw RunFailed("sums of squares came for parts that step {} does not have", squares.step());
  }
  tallies_.erase({squares.group(), squares.step() - 2});
  std::map<int, float>& tally = tallies_[{squares.group(), squares.step()}];
  for (int i = 0; i < squares.parts_size(); ++i) tally[squares.parts(i)] = squares.sums(i);
  if (tally.size() == plan_.buckets().norm_parts().size() && when_complete_)
    when_complete_(squares.group());
}

std::optional<std::vector<float>> Clipper::SharedSums(int group, int64_t step) const {
  const auto tally = tallies_.find({group, step});
  if (tally == tallies_.end() || tally->second.size() < plan_.buckets().norm_parts().size())
    return std::nullopt;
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

float Clipper::Norm(int group, int64_t step) {
  // A worker that holds all the parameters has made all the sums itself, and has shared none.
  std::optional<std::vector<float>> sums = plan_.exchange().holder() == kServers
                                               ? SharedSums(group, step)
                                               : context_.device.Read(sums_[0]);
  while (!sums) {
    context_.handle_messages(true);
    sums = SharedSums(group, step);
  }
  return static_cast<float>(std::sqrt(std::accumulate(sums->begin(), sums->end(), 0.0)));
}

}  // namespace lionet
