// Prepares batches on threads of its own, ahead of the step that uses them.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace lionet {

class Prefetcher {
 public:
  using Fill = std::function<void(int64_t item, std::span<std::byte>)>;

  // Calls `fill` for items 0 to count - 1, on buffers of `bytes` that are aligned for floats: in
  // order, or with more `threads` for that many items at once. Buffers are reused, so `fill` finds
  // an earlier item's contents there.
  Prefetcher(size_t bytes, int64_t count, Fill fill, int threads = 1);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  // Waits only for the calls of `fill` that are under way.
  ~Prefetcher();

  // The next item, valid until the following call. Throws what `fill` threw for that item.
  std::span<const std::byte> Next();

 private:
  struct Slot {
    std::vector<std::byte> bytes;
    int64_t item = -1;  // The last that it was filled with.
    std::exception_ptr failure = nullptr;
  };

  void FillEvery(int64_t first, int64_t step);
  Slot& SlotOf(int64_t item) { return slots_[static_cast<size_t>(item % std::ssize(slots_))]; }

  const int64_t count_;
  const Fill fill_;
  std::vector<Slot> slots_;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable freed_;
  int64_t taken_ = 0;     // Items below this were returned by Next().
  int64_t released_ = 0;  // Items below this have given up their slots.
  bool stopping_ = false;

  std::vector<std::jthread> threads_;  // Last, so that they end before the rest does.
};

}  // namespace lionet
