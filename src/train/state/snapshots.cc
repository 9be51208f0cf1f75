#include "train/state/snapshots.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/fault_point.h"
#include "base/text.h"
#include "data/parallel.h"

namespace lionet {
namespace {

// The frames of all processes together that may wait in the driver's memory: 48 MiB.
constexpr int kFramesAtDriver = 24;

// A GPU fills one pinned chunk while all cores empty the one before.
void Download(Backend& backend, Buffer from, std::byte* to) {
  constexpr uint64_t kChunkBytes = 128 << 20;
  constexpr size_t kBytesAThread = 4 << 20;
  const auto start = [&](uint64_t done) {
    return backend.StartDownload(from.View(done, std::min(kChunkBytes, from.size - done)));
  };
  std::shared_ptr<Readout> next = start(0);
  for (uint64_t done = 0; done < from.size; done += kChunkBytes) {
    const std::shared_ptr<Readout> chunk = next;
    if (done + kChunkBytes < from.size) next = start(done + kChunkBytes);
    const std::span<const std::byte> bytes = chunk->bytes();
    const auto parts = static_cast<int64_t>(CeilDiv(bytes.size(), kBytesAThread));
    ForEachInParallel(parts, parts > 2 ? LoadingThreads() : 1, [&](int64_t i) {
      const Range part = Part(std::ssize(bytes), parts, i);
      std::memcpy(to + done + part.first, &bytes[part.first], part.size());
    });
  }
}

}  // namespace

uint64_t SnapshotBytes(const TrainingPlan& plan, int process) {
  int64_t floats = plan.IsActive(process) ? plan.table().BlockSize({process}) : 0;
  for (const Bucket& bucket : plan.buckets().trained()) {
    if (plan.topology().ServerProcess(bucket.master, bucket.server) != process) continue;
    floats += bucket.floats.size();
  }
  return plan.task() == Task::kTrain ? floats * (1 + plan.SavedStates().size()) * sizeof(float) : 0;
}

std::shared_ptr<float> Snapshots::TakeMemory() {
  touching_pages_ = {};
  if (reused_memory_.use_count() == 1) return reused_memory_;
  const uint64_t bytes = SnapshotBytes(context_.plan, context_.process);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw RunFailed("out of memory: the system refused {} for a checkpoint", FormatBytes(bytes));
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  reused_memory_.reset(static_cast<float*>(start), [bytes](float* at) { munmap(at, bytes); });
  return reused_memory_;
}

// A GPU would stand idle while the system finds pages for the first snapshot, so a spare core asks
// for them ahead.
void Snapshots::Begin(int64_t step) {
  released_step_ = step;
  const uint64_t bytes = SnapshotBytes(context_.plan, context_.process);
  if (reused_memory_ || bytes == 0 || !context_.device.backend().info().is_gpu) return;
  touching_pages_ = std::jthread([floats = TakeMemory().get(), bytes](const std::stop_token& stop) {
    constexpr uint64_t kPageFloats = 1024;
    for (uint64_t i = 0; i < bytes / sizeof(float) && !stop.stop_requested(); i += kPageFloats) {
      floats[i] = 0;
    }
  });
}

void Snapshots::Add(int64_t step, const HeldRange& held) {
  const int64_t size = held.floats.size();
  if (size == 0) return;
  Snapshot& snapshot = snapshots_[step];
  if (snapshot.ranges.contains({held.group.holder, held.floats.first})) return;
  FaultPoint("save", step);
  if (!snapshot.memory) snapshot.memory = TakeMemory();
  float* const floats = snapshot.memory.get() + snapshot.used_floats;
  Download(context_.device.backend(), held.version, reinterpret_cast<std::byte*>(floats));
  int slots = held.device_slots();
  for (const std::vector<float>& slot : held.host_slots) {
    std::ranges::copy(slot, floats + size * slots++);
  }
  snapshot.used_floats += size * slots;
  snapshot.ranges.emplace(held.group.holder, held.floats.first);
  for (int slot = 0; slot < slots; ++slot) {
    for (int64_t done = 0; done < size; done += kFrameFloats) {
      const int64_t count = std::min(kFrameFloats, size - done);
      const int64_t first = held.floats.first + done;
      snapshot.parts.emplace_back(BlockRange{held.group, slot, {first, first + count}},
                                  std::span(floats + slot * size + done, count));
    }
  }
  wire::Header header;
  header.mutable_snapshot()->set_step(step);
  header.mutable_snapshot()->set_floats(size);
  context_.endpoint.Send(kDriver, header);
}

void Snapshots::StartWriting(const wire::Order& order) {
  FaultPoint("save", order.step());
  const Snapshot& snapshot = snapshots_.at(order.step());
  auto io =
      std::make_shared<StateIo>(context_.plan, order.files(), context_.on_drivers_host, O_WRONLY);
  if (!io->has_files_open()) {
    for (const auto& [range, floats] : snapshot.parts) {
      unsent_.push_back({{}, Frame(std::as_bytes(floats), snapshot.memory)});
      *unsent_.back().header.mutable_state() = ToWire(range);
    }
    return;
  }
  stops_ = false;
  writing_ = InBackground([this, io, snapshot]() -> std::string {
    try {
      for (const auto& [range, floats] : snapshot.parts) {
        if (!stops_) io->Write(range, floats);
      }
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  });
}

void Snapshots::Answer(const std::string& error) {
  wire::Header header;
  header.mutable_written()->set_error(error);
  context_.endpoint.Send(kDriver, header);
}

bool Snapshots::Attend() {
  const int window = std::max(1, kFramesAtDriver / context_.plan.topology().processes());
  for (; !unsent_.empty() && frames_in_flight_ < window; ++frames_in_flight_) {
    context_.endpoint.Send(kDriver, unsent_.front().header, unsent_.front().frame);
    unsent_.pop_front();
    if (unsent_.empty()) Answer("");
  }
  if (!writing_.valid()) return false;
  if (writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    Answer(writing_.get());
  } else if (since_sign_of_life_.seconds() > 1) {
    wire::Header header;
    header.set_busy(true);
    context_.endpoint.Send(kDriver, header);
    since_sign_of_life_ = {};
  }
  return writing_.valid();
}

void Snapshots::StopWriting() {
  stops_ = true;
  while (writing_.valid() &&
         writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    Sleep(0.001);
  }
  writing_ = {};
  unsent_.clear();
  frames_in_flight_ = 0;
}

void Snapshots::Release(const wire::Order& order) {
  released_step_ = order.step();
  std::erase_if(snapshots_, [&](const auto& entry) {
    return entry.first <= order.step() && std::ranges::count(order.kept(), entry.first) == 0;
  });
}

}  // namespace lionet
