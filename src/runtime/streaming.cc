#include "runtime/streaming.h"

#include <algorithm>
#include <list>
#include <map>

#include "runtime/block_index.h"

namespace lionet {
namespace {

// A window keeps its memory until this many more have left, which is its peers' time to read it.
constexpr size_t kWindowsInFlight = 2;

// A window is fetched while the one before it in its block is in use. It stays for a later use if
// those that are used in between are together no larger than the block's largest.
std::vector<Stay> FetchedStays(const std::vector<BlockWindow>& windows,
                               const std::vector<Touch>& touches) {
  struct Block {
    uint64_t largest = 0;
    std::list<size_t> recent;  // Stays that may go on, the last used first.
    size_t last_ready = 0;
  };
  std::map<int, Block> blocks;
  std::vector<BlockIndex::Entry> entries;
  for (const BlockWindow& window : windows) {
    entries.push_back({window.at, window.bytes, entries.size()});
    blocks[window.at.block].largest = std::max(blocks[window.at.block].largest, window.bytes);
  }
  const BlockIndex index(std::move(entries));

  std::vector<Stay> stays;
  for (const auto& [at, position] : touches) {
    for (const size_t found : index.Overlapping(at, 1)) {
      Block& block = blocks.at(at.block);
      auto open = std::ranges::find(block.recent, windows[found].id,
                                    [&](size_t stay) { return stays[stay].window.id; });
      if (open == block.recent.end()) {
        open = block.recent.insert(open, stays.size());
        stays.push_back(
            {windows[found], true, std::exchange(block.last_ready, position), position});
      }
      stays[*open].end = position + 1;
      block.recent.splice(block.recent.begin(), block.recent, open);
      auto stay = block.recent.begin();
      for (uint64_t newer = 0; stay != block.recent.end(); ++stay) {
        if (newer > block.largest && stays[*stay].end <= position) break;
        newer += stays[*stay].window.bytes;
      }
      block.recent.erase(stay, block.recent.end());
    }
  }
  return stays;
}

// The last one leaves at the very end, so that a peer who has all knows that the run reads no more.
std::vector<Stay> SentStays(const std::vector<Streaming::Sent>& sent,
                            const std::vector<Touch>& touches, size_t end) {
  std::vector<Stay> stays;
  std::vector<BlockIndex::Entry> windows;
  std::vector<BlockIndex::Entry> awaited;
  for (const auto& [window, after] : sent) {
    windows.push_back({window.at, window.bytes, stays.size()});
    awaited.push_back({after.at, after.bytes, stays.size()});
    stays.push_back({window, false, end - 1, 0, end});
  }
  const BlockIndex written(std::move(windows));
  const BlockIndex used(std::move(awaited));
  for (const auto& [at, position] : touches) {
    for (const size_t i : used.Overlapping(at, 1)) stays[i].ready = position + 1;
    for (const size_t i : written.Overlapping(at, 1)) {
      stays[i].first = std::min(stays[i].first, position);
      stays[i].ready = position + 1;
    }
  }
  for (size_t i = 0; i < stays.size(); ++i) {
    if (i > 0) stays[i].ready = std::max(stays[i].ready, stays[i - 1].ready);
    if (i + 1 == stays.size()) stays[i].ready = end;
    if (i >= kWindowsInFlight) stays[i - kWindowsInFlight].end = stays[i].ready;
  }
  return stays;
}

}  // namespace

std::vector<Stay> PlanStays(const Streaming& streaming, const std::vector<Touch>& touches,
                            size_t end) {
  std::vector<Stay> stays = FetchedStays(streaming.fetched, touches);
  std::ranges::copy(SentStays(streaming.sent, touches, end), std::back_inserter(stays));
  return stays;
}

}  // namespace lionet
