#include "data/prefetcher.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace lionet {

Prefetcher::Prefetcher(size_t bytes, int64_t count, Fill fill)
    : count_(count),
      fill_(std::move(fill)),
      buffers_(static_cast<size_t>(std::clamp<int64_t>(count, 0, kBuffers)),
               std::vector<std::byte>(bytes)),
      thread_([this] { FillAll(); }) {}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

std::span<const std::byte> Prefetcher::Next() {
  std::unique_lock lock(mutex_);
  CHECK_LT(taken_, count_);
  released_ = taken_;
  changed_.notify_one();
  changed_.wait(lock, [this] { return filled_ > taken_ || failure_; });
  if (filled_ == taken_) std::rethrow_exception(failure_);
  return BufferOf(taken_++);
}

void Prefetcher::FillAll() {
  for (int64_t item = 0; item < count_; ++item) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return item < released_ + kBuffers || stopping_; });
      if (stopping_) return;
    }
    std::exception_ptr failure;
    try {
      fill_(item, BufferOf(item));
    } catch (...) {
      failure = std::current_exception();
    }
    {
      const std::lock_guard lock(mutex_);
      failure_ = failure;
      if (!failure) ++filled_;
    }
    changed_.notify_one();
    if (failure) return;
  }
}

std::span<std::byte> Prefetcher::BufferOf(int64_t item) {
  return buffers_[static_cast<size_t>(item % kBuffers)];
}

}  // namespace lionet
