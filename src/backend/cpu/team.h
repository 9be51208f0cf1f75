// The threads of one back end, and the floating-point mode that they compute in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace lionet::cpu {

// While it lives, its thread reads and writes denormals as zero: they cost up to 100 cycles each,
// and decaying weights are full of them.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(Begin()) {}
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { Restore(saved_); }

  // The two halves, for a thread that is lent to a library between them.
  static uintptr_t Begin();
  static void Restore(uintptr_t mode);

 private:
  uintptr_t saved_;
};

// The items [begin, end) of a loop, and which of the loop's shares they are.
struct Share {
  int index = 0;
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  // The first `count` items, or as many as there are; and the others.
  Share First(int64_t count) const { return {index, begin, std::min(end, begin + count)}; }
  Share From(int64_t count) const { return {index, First(count).end, end}; }
};

inline Share All(int64_t count) { return {0, 0, count}; }

// Share `index` of `count` items cut evenly into `shares`.
inline Share Cut(int64_t count, int shares, int index) {
  return {index, count * index / shares, count * (index + 1) / shares};
}

// Runs loops on the OpenMP pool. How a loop is cut depends on its size and on `threads` alone.
class Team {
 public:
  // Less work than this is done before a second thread has started on it.
  static constexpr int64_t kLeastCost = 16384;
  // The cost of a float that another core has just written.
  static constexpr int64_t kFarCost = 4;

  explicit Team(int threads) : threads_(threads) {}

  int threads() const { return threads_; }

  // How many shares a loop gets. `cost` is an item's work, in floats read or written.
  int Shares(int64_t count, int64_t cost) const {
    const int64_t items_a_share = std::max<int64_t>(1, kLeastCost / std::max<int64_t>(1, cost));
    return static_cast<int>(std::clamp<int64_t>(count / items_a_share, 1, threads_));
  }

  // Calls `body(Share)` for each share, side by side. `body` must not throw.
  template <typename Body>
  void For(int64_t count, int64_t cost, const Body& body) const {
    const int shares = Shares(count, cost);
    if (shares == 1) return body(All(count));
    Fork(count, shares, &body,
         [](const void* erased, Share share) { (*static_cast<const Body*>(erased))(share); });
  }

  // A function that runs `work`, whose loops are the same each time. If they are many, it keeps the
  // threads in one parallel region from its second run on. A loop then starts and ends by a cache
  // line for each thread, where OpenMP has two barriers, each with a system call.
  std::function<void()> Capture(std::function<void()> work) const;

  // For a library's own parallel regions, which would get only one thread inside another.
  static void NoteForeignRegion();

 private:
  void Fork(int64_t count, int shares, const void* body, void (*call)(const void*, Share)) const;

  int threads_;
};

// A long loop, for cores that do not run alike: some are of a slower kind, or have a busy twin.
// Each thread's share is cut into pieces of falling size, and a thread that has done its own takes
// what is left of the others'. The pieces depend on the loop and on the team alone.
class Deck {
 public:
  // `cost` is as for Team. A share is cut into no piece of fewer than `least` items.
  Deck(Team team, int64_t items, int64_t cost, int64_t least = 1);

  Team team() const { return team_; }
  int64_t items() const { return pieces_.back().end; }
  int pieces() const { return static_cast<int>(pieces_.size()); }
  int threads() const { return static_cast<int>(firsts_.size()) - 1; }

  // Calls `body(piece, thread)` for each piece, whose index is its place among them all. Which
  // thread gets it is left to chance. `body` must not throw.
  void Deal(const std::function<void(Share, int)>& body) const;

 private:
  Team team_;
  std::vector<Share> pieces_;
  std::vector<int> firsts_;  // Each thread's first piece, and then the end.
};

}  // namespace lionet::cpu
