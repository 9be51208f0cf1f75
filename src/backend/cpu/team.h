// The threads of one back end, and the floating-point mode that they compute in.
#pragma once

#include <algorithm>
#include <cstdint>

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
};

// Share `index` of `count` items cut evenly into `shares`.
inline Share Cut(int64_t count, int shares, int index) {
  return {index, count * index / shares, count * (index + 1) / shares};
}

// Runs loops on the OpenMP pool. How a loop is cut depends on its size and on `threads` alone.
class Team {
 public:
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
    if (shares == 1) return body(Share{0, 0, count});
    Fork(count, shares, &body,
         [](const void* erased, Share share) { (*static_cast<const Body*>(erased))(share); });
  }

 private:
  // Less work than this is done before a second thread has started on it.
  static constexpr int64_t kLeastCost = 16384;

  void Fork(int64_t count, int shares, const void* body, void (*call)(const void*, Share)) const;

  int threads_;
};

}  // namespace lionet::cpu
