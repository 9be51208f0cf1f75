// Prepares batches on a thread of its own, ahead of the step that uses them.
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

  // Calls `fill` for items 0 to count - 1, in order, on buffers of `bytes` that are aligned for
  // floats. Buffers are reused, so `fill` finds an earlier item's contents there.
  Prefetcher(size_t bytes, int64_t count, Fill fill);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  // Waits only for the call of `fill` that is under way.
  ~Prefetcher();

  // The next item, valid until the following call. Throws what `fill` threw for that item.
  std::span<const std::byte> Next();

 private:
  // The one that the caller holds, and three ahead.
  static constexpr int64_t kBuffers = 4;

  void FillAll();
  std::span<std::byte> BufferOf(int64_t item);

  const int64_t count_;
  const Fill fill_;
  std::vector<std::vector<std::byte>> buffers_;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t filled_ = 0;    // Items below this are ready.
  int64_t taken_ = 0;     // Items below this were returned by Next().
  int64_t released_ = 0;  // Items below this have given up their buffers.
  std::exception_ptr failure_;
  bool stopping_ = false;

  std::thread thread_;  // Last, so that it starts after the rest exists.
};

}  // namespace lionet
