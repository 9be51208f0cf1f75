#include "runtime/occupancy.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace lionet {

void Occupancy::Runs::Add(uint64_t begin, uint64_t end) {
  const auto first = std::ranges::lower_bound(runs_, begin, {}, &Run::end);
  const auto past = std::ranges::upper_bound(first, runs_.end(), end, {}, &Run::begin);
  if (first == past) {
    runs_.insert(first, {begin, end});
    return;
  }
  *first = {std::min(begin, first->begin), std::max(end, (past - 1)->end)};
  runs_.erase(first + 1, past);
}

uint64_t Occupancy::Runs::Skip(uint64_t offset, uint64_t bytes) const {
  auto run = std::ranges::upper_bound(runs_, offset, {}, &Run::end);
  for (; run != runs_.end() && run->begin < offset + bytes; ++run) offset = run->end;
  return offset;
}

Occupancy::Occupancy(int64_t end) : spans_(2 * std::bit_ceil(static_cast<size_t>(end))) {}

std::vector<size_t> Occupancy::Cover(Range times) const {
  std::vector<size_t> nodes;
  size_t left = spans_.size() / 2 + static_cast<size_t>(times.first);
  size_t right = spans_.size() / 2 + static_cast<size_t>(times.end);
  for (; left < right; left /= 2, right /= 2) {
    if (left % 2 == 1) nodes.push_back(left++);
    if (right % 2 == 1) nodes.push_back(--right);
  }
  std::ranges::reverse(nodes);  // The longest first, as they rule out the most.
  return nodes;
}

uint64_t Occupancy::Search(List& list, size_t above, uint64_t from, uint64_t bytes) {
  if (std::exchange(list.sought, bytes) != bytes) list.ruled_out = {};
  uint64_t offset = from;
  uint64_t free_above = 0;
  do {
    offset = list.ruled_out.Skip(offset, 1);
    free_above = above == 0 ? offset : Search(spans_[above].throughout, above / 2, offset, bytes);
    offset = list.taken.Skip(free_above, bytes);
  } while (offset != free_above);
  if (offset > from) list.ruled_out.Add(from, offset);
  return offset;
}

uint64_t Occupancy::LowestGap(Range times, uint64_t bytes) {
  const std::vector<size_t> nodes = Cover(times);
  uint64_t offset = 0;
  // Round and round, until all nodes agree on one offset.
  for (size_t i = 0, agreed = 0; agreed < nodes.size(); i = (i + 1) % nodes.size()) {
    const uint64_t gap = Search(spans_[nodes[i]].within, nodes[i] / 2, offset, bytes);
    agreed = gap == offset ? agreed + 1 : 1;
    offset = gap;
  }
  return offset;
}

void Occupancy::Take(Range times, uint64_t offset, uint64_t bytes) {
  for (const size_t node : Cover(times)) {
    spans_[node].throughout.taken.Add(offset, offset + bytes);
    spans_[node].within.taken.Add(offset, offset + bytes);
  }
  // Every ancestor of those nodes holds the first time or the last.
  for (const int64_t time : {times.first, times.end - 1}) {
    for (size_t node = spans_.size() / 2 + static_cast<size_t>(time); node > 0; node /= 2) {
      spans_[node].within.taken.Add(offset, offset + bytes);
    }
  }
}

}  // namespace lionet
