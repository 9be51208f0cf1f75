#include "driver/metrics_callback.h"

#include <csignal>
#include <exception>
#include <future>
#include <thread>

namespace lionet {

TrainResult MetricsCallback::DeliverDuring(const std::function<TrainResult()>& drive) {
  if (!on_metrics_) return drive();
  std::packaged_task<TrainResult()> task(drive);
  std::future<TrainResult> result = task.get_future();
  const std::jthread driver([&] {
    task();
    const std::lock_guard lock(mutex_);
    ended_ = true;
    changed_.notify_all();
  });
  std::exception_ptr failure;
  for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
    changed_.wait(lock, [&] { return ended_ || !waiting_.empty(); });
    if (waiting_.empty()) break;
    const Metrics& metrics = waiting_.front();
    lock.unlock();
    try {
      if (!failure) on_metrics_(metrics);
    } catch (...) {
      failure = std::current_exception();
      std::raise(SIGTERM);
    }
    lock.lock();
    waiting_.pop_front();
  }
  TrainResult trained = result.get();
  if (failure) std::rethrow_exception(failure);
  return trained;
}

void MetricsCallback::Post(Metrics metrics) {
  constexpr std::chrono::milliseconds kPatience(500);
  if (!on_metrics_) return;
  std::unique_lock lock(mutex_);
  waiting_.push_back(std::move(metrics));
  changed_.notify_all();
  if (waiting_.size() == 1) changed_.wait_for(lock, kPatience, [&] { return waiting_.empty(); });
}

}  // namespace lionet
