#include "data/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace lionet {

void ForEachInParallel(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  if (threads <= 1) {
    for (int64_t item = 0; item < count; ++item) work(item);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed = count;
  std::exception_ptr failure;
  const auto drain = [&] {
    for (int64_t item = next++; item < count; item = next++) {
      try {
        work(item);
      } catch (...) {
        next = count;  // Every lower item has been taken, and will be finished.
        const std::lock_guard lock(mutex);
        if (item < failed) failure = std::current_exception();
        failed = std::min(failed, item);
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) helpers.emplace_back(drain);
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lionet
