#include "train/state/loader.h"

#include <fcntl.h>

#include <algorithm>
#include <future>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "data/parallel.h"
#include "train/exchange/frames.h"

namespace lionet {
namespace {

// Leaves in `floats` the bytes that the group holds for them, which are whole words.
void Narrow(ParameterGroup group, std::vector<float>& floats) {
  if (group.type == DType::kFloat32) return;
  std::vector<float> words(group.Bytes(std::ssize(floats)) / sizeof(float));
  Encode<float>(floats, group.type, words.data());
  floats = std::move(words);
}

}  // namespace

void StateLoader::Load(const wire::StateFiles& files, const std::vector<HeldRange>& held) {
  const StateIo io(context_.plan, files, context_.on_drivers_host, O_RDONLY);
  const auto read = [&](const BlockRange& range, std::vector<float>& floats) {
    floats.resize(range.floats.size());
    if (io.has_files_open() || !io.InFiles(range)) return io.Read(range, floats);
    floats = FetchFromDriver(range);
  };

  // The state passes through host memory in rounds, of a size that adds little to the process's
  // peak, and in which each thread has two parts to fill.
  int64_t total = 0;
  for (const HeldRange& one : held) total += one.floats.size();
  const size_t round_parts = io.has_files_open() ? 2 * LoadingThreads() : 1;
  const int64_t part_floats = RoundUp(
      std::clamp<int64_t>(total / 64 / round_parts, 1 << 14, kFrameFloats), FourBitBlock::kNumbers);

  std::vector<std::pair<BlockRange, Buffer>> parts;
  for (const HeldRange& one : held) {
    const int64_t size = one.floats.size();
    for (int slot = 0; slot < one.device_slots(); ++slot) {
      const Buffer to = one.version.View(slot * one.group.Bytes(size), one.group.Bytes(size));
      if (io.IsZero({one.group, slot, one.floats})) {
        context_.device.Zero(to);
        continue;
      }
      for (int64_t done = 0; done < size; done += part_floats) {
        const int64_t count = std::min(part_floats, size - done);
        const int64_t first = one.floats.first + done;
        parts.push_back({{one.group, slot, {first, first + count}},
                         to.View(one.group.Bytes(done), one.group.Bytes(count))});
      }
    }
    int slot = one.device_slots();
    for (std::vector<float>& floats : one.host_slots) read({one.group, slot++, one.floats}, floats);
  }

  // All cores fill the next round while this thread uploads the last. It alone may use the device
  // and the sockets, so it also does the fetching from the driver.
  using Round = std::vector<std::vector<float>>;
  const auto start = [&](size_t first, Round round) {
    round.resize(std::min(round_parts, parts.size() - first));
    return std::async(io.has_files_open() ? std::launch::async : std::launch::deferred,
                      [&, first, round = std::move(round)]() mutable {
                        ForEachInParallel(std::ssize(round), LoadingThreads(), [&](int64_t i) {
                          read(parts[first + i].first, round[i]);
                          Narrow(parts[first + i].first.group, round[i]);
                        });
                        return std::move(round);
                      });
  };
  std::future<Round> next = start(0, {});
  Round uploaded;
  for (size_t first = 0; first < parts.size(); first += uploaded.size()) {
    Round round = next.get();
    next = start(first + round.size(), std::move(uploaded));
    for (size_t i = 0; i < round.size(); ++i)
      context_.device.Write(round[i], parts[first + i].second);
    uploaded = std::move(round);
    context_.handle_messages(false);
  }
}

std::vector<float> StateLoader::FetchFromDriver(const BlockRange& range) {
  wire::Header header;
  *header.mutable_state() = ToWire(range);
  answer_.reset();
  context_.endpoint.Send(kDriver, header);
  while (!answer_) context_.handle_messages(true);
  return FromFrame(*answer_, range.floats.size());
}

}  // namespace lionet
