#include "driver/job_state.h"

#include "base/fail.h"
#include "train/exchange/frames.h"

namespace lionet {

void BeginFrom(const JobState& state, const TrainingPlan& plan, Cluster& cluster,
               const std::filesystem::path& log_dir, std::optional<int64_t> held_step) {
  cluster.Assemble();
  wire::Order order =
      OrderOf(held_step ? wire::Order::kLoadFrozen : wire::Order::kLoad, state.step);
  *order.mutable_files() = ShareFiles(plan, state.tensors);
  const StateIo io(plan, state.tensors);
  cluster.Run(cluster.All(), order, [&](const Message& request) {
    if (!request.header.has_state()) return;
    const BlockRange range = FromWire(request.header.state());
    std::vector<float> floats(range.floats.size());
    io.Read(range, floats);
    cluster.Send(request.header.sender(), request.header, ToFrame(floats));
  });
  cluster.Begin(held_step.value_or(state.step), log_dir);
}

void RequireUnchanged(const FileTensors& before, const FileTensors& now) {
  for (const auto& [name, tensor] : before) {
    if (!now.contains(name) || now.at(name).checksum == tensor.checksum) continue;
    throw BadInput(
        "'{}' in {} has been changed or damaged while the job ran; leave that file as it is, and "
        "give --resume",
        name, tensor.file->path().string());
  }
}

SnapshotCollector::SnapshotCollector(const TrainingPlan& plan, int64_t known_step)
    : completed_step_(known_step) {
  for (const auto& [group, size] : plan.table().block_sizes()) {
    if (!group.frozen) trained_floats_ += size;
  }
}

std::optional<Snapshot> SnapshotCollector::Add(const wire::Header& header) {
  const int64_t step = header.snapshot().step();
  if (step <= completed_step_) return std::nullopt;
  auto& [snapshot, floats] = partial_[step];
  snapshot.step = step;
  snapshot.owners.insert(header.sender());
  floats += header.snapshot().floats();
  if (floats < trained_floats_) return std::nullopt;
  completed_step_ = step;
  return std::move(partial_.extract(step).mapped().first);
}

}  // namespace lionet
