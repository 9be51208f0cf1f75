#include "data/prefetcher.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace lionet {

// One slot is the caller's, each thread fills one, and two wait.
Prefetcher::Prefetcher(size_t bytes, int64_t count, Fill fill, int threads)
    : count_(count),
      fill_(std::move(fill)),
      slots_(static_cast<size_t>(std::clamp<int64_t>(count, 0, threads + 3)),
             {std::vector<std::byte>(bytes)}) {
  for (int first = 0; first < threads; ++first) {
    threads_.emplace_back([this, first, threads] { FillEvery(first, threads); });
  }
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  freed_.notify_all();
}

std::span<const std::byte> Prefetcher::Next() {
  std::unique_lock lock(mutex_);
  CHECK_LT(taken_, count_);
  released_ = taken_;
  freed_.notify_all();
  const Slot& slot = SlotOf(taken_);
  filled_.wait(lock, [&] { return slot.item == taken_; });
  if (slot.failure) std::rethrow_exception(slot.failure);
  ++taken_;
  return slot.bytes;
}

void Prefetcher::FillEvery(int64_t first, int64_t step) {
  for (int64_t item = first; item < count_; item += step) {
    {
      std::unique_lock lock(mutex_);
      freed_.wait(lock, [&] { return item < released_ + std::ssize(slots_) || stopping_; });
      if (stopping_) return;
    }
    Slot& slot = SlotOf(item);
    std::exception_ptr failure;
    try {
      fill_(item, slot.bytes);
    } catch (...) {
      failure = std::current_exception();
    }
    {
      const std::lock_guard lock(mutex_);
      slot.item = item;
      slot.failure = failure;
    }
    filled_.notify_one();
    if (failure) return;
  }
}

}  // namespace lionet
