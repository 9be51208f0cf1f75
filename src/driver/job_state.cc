#include "driver/job_state.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/fail.h"
#include "data/values.h"
#include "driver/cluster.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

// How many of the model's slots a checkpoint holds for this parameter.
int SavedSlots(const TrainingPlan& plan, const Parameter& parameter) {
  return parameter.rule == Parameter::Rule::kUpdater ? plan.saved_slots() : 1;
}

std::string TensorName(const TrainingPlan& plan, const Parameter& parameter, int slot) {
  if (slot == 0) return parameter.name;
  if (slot == plan.slots()) return fmt::format("state/{}/outer_momentum", parameter.name);
  return fmt::format("state/{}/{}", parameter.name, plan.rule().value().state_names()[slot - 1]);
}

void Scatter(const Parameter& parameter, std::span<const float> whole, int slot, JobState& state) {
  for (const Shard& shard : parameter.shards) {
    CopyToBlock(parameter, shard, whole, state.blocks.at(shard.holder)[slot]);
  }
}

bool AllBitsZero(std::span<const float> floats) {
  return std::ranges::all_of(floats, [](float x) { return std::bit_cast<uint32_t>(x) == 0; });
}

}  // namespace

// SINGA stores filters as [F, C * ky * kx], and a norm's vectors as [1, C, 1, 1].
bool FitsShape(Shape stored, Shape wanted) {
  if (wanted.size() > 2 && stored == Shape{wanted[0], ElementCount(wanted) / wanted[0]})
    return true;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  return stored == wanted;
}

const StoredTensor* FindTensor(const Checkpoint& checkpoint, const std::string& source,
                               const std::string& name, const Shape& shape) {
  const auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end()) return nullptr;
  const StoredTensor& tensor = found->second;
  if (!FitsShape(tensor.shape, shape)) {
    throw BadInput("{} is of another net: its '{}' is {}, but the job's is {}", source, name,
                   ToString(tensor.shape), ToString(shape));
  }
  if (!AllFinite(tensor.values))
    throw BadInput("{}: '{}' holds a NaN or an infinity", source, name);
  return &tensor;
}

JobState::JobState(const TrainingPlan& plan, int64_t step) : step(step) {
  for (const auto& [holder, size] : plan.table().block_sizes()) {
    for (int slot = 0; slot < plan.saved_slots(); ++slot) blocks[holder].emplace_back(size);
  }
}

std::set<std::string> LoadParameters(const TrainingPlan& plan, const Checkpoint& checkpoint,
                                     const std::string& source, bool updater_state,
                                     JobState& state) {
  std::set<std::string> loaded;
  for (const Parameter& parameter : plan.table().parameters()) {
    for (int slot = 0; slot < (updater_state ? SavedSlots(plan, parameter) : 1); ++slot) {
      const std::string name = TensorName(plan, parameter, slot);
      const StoredTensor* tensor = FindTensor(checkpoint, source, name, parameter.spec.shape);
      if (tensor == nullptr) continue;
      Scatter(parameter, tensor->values, slot, state);
      loaded.insert(name);
    }
  }
  return loaded;
}

void InitializeParameter(const TrainingPlan& plan, const Parameter& parameter, JobState& state) {
  std::vector<float> whole(ElementCount(parameter.spec.shape));
  Initialize(plan.job(), parameter, whole);
  Scatter(parameter, whole, 0, state);
}

JobState LaidOutAnew(const JobState& state, const TrainingPlan& from, const TrainingPlan& to) {
  JobState moved(to, state.step);
  LoadParameters(to, ToCheckpoint(from, state), "the job's state", true, moved);
  return moved;
}

Checkpoint ToCheckpoint(const TrainingPlan& plan, const JobState& state) {
  Checkpoint checkpoint;
  for (const Parameter& parameter : plan.table().parameters()) {
    for (int slot = 0; slot < SavedSlots(plan, parameter); ++slot) {
      const std::string name = TensorName(plan, parameter, slot);
      StoredTensor& tensor = checkpoint.tensors[name];
      tensor.shape = parameter.spec.shape;
      tensor.values.resize(ElementCount(tensor.shape));
      for (const Shard& shard : parameter.shards) {
        CopyFromBlock(parameter, shard, state.blocks.at(shard.holder)[slot], tensor.values);
      }
      if (!AllFinite(tensor.values)) throw Diverged(state.step, "'" + name + "'");
    }
  }
  return checkpoint;
}

void BeginFrom(const JobState& state, const TrainingPlan& plan, Cluster& cluster,
               const std::filesystem::path& log_dir) {
  cluster.Assemble();
  const auto send = [&](const std::vector<int>& processes, int holder, Range range) {
    for (int slot = 0; slot < plan.saved_slots(); ++slot) {
      wire::Header header;
      *header.mutable_state() = FloatsAt(holder, slot, range.first, state.step);
      const auto floats =
          std::span(state.blocks.at(holder)[slot]).subspan(range.first, range.size());
      // A new job's updater states are half or more of its floats.
      const bool blank = slot < plan.slots() && AllBitsZero(floats);
      if (blank) header.mutable_state()->set_zeros(range.size());
      const Frame frame = blank ? Frame() : ToFrame(floats);
      for (const int process : processes) cluster.Send(process, header, frame);
    }
  };
  const Topology& topology = plan.topology();
  for (const Bucket& bucket : plan.buckets()) {
    std::vector<int> servers(topology.server_groups);
    for (int group = 0; group < topology.server_groups; ++group) {
      servers[group] = topology.ServerProcess(group, bucket.server);
    }
    send(servers, kServers, bucket.floats);
  }
  for (const auto& [holder, size] : plan.table().block_sizes()) {
    for (int64_t first = 0; first < size && holder != kServers; first += kFrameFloats) {
      send(plan.all_reduces() ? plan.ActiveWorkers() : std::vector{holder}, holder,
           {first, std::min(first + kFrameFloats, size)});
    }
  }
  cluster.Begin(state.step, log_dir);
}

std::optional<JobState> StateCollector::Add(const Message& message) {
  const wire::Floats& floats = message.header.state();
  if (floats.step() <= completed_step_) return std::nullopt;
  if (!partial_.contains(floats.step())) {
    int64_t total = 0;
    for (const auto& block : plan_.table().block_sizes())
      total += block.second * plan_.saved_slots();
    partial_.emplace(floats.step(), Partial{{plan_, floats.step()}, {}, total, {}});
  }
  Partial& partial = partial_.at(floats.step());
  if (!partial.frames.emplace(floats.holder(), floats.slot(), floats.first()).second) {
    return std::nullopt;
  }
  std::vector<float>& block = partial.state.blocks.at(floats.holder()).at(floats.slot());
  const std::span<const std::byte> bytes = message.frame.bytes();
  const auto count = static_cast<int64_t>(bytes.size() / sizeof(float));
  if (count == 0 || floats.first() < 0 || floats.first() > std::ssize(block) - count) {
    throw RunFailed("process {} sent a state beyond the parameters", message.header.sender());
  }
  std::memcpy(&block[floats.first()], bytes.data(), count * sizeof(float));
  partial.missing_floats -= count;
  if (partial.missing_floats > 0) return std::nullopt;
  completed_step_ = floats.step();
  gathering_seconds_ = partial.since_first.seconds();
  return std::move(partial_.extract(floats.step()).mapped().state);
}

}  // namespace lionet
