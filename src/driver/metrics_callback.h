// Calls a program's `on_metrics` on the thread that called Train, while another thread drives the
// job. So a call that blocks holds up neither checkpoints nor a stop.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

#include "lionet/run.h"

namespace lionet {

class MetricsCallback {
 public:
  explicit MetricsCallback(std::function<void(const Metrics&)> on_metrics)
      : on_metrics_(std::move(on_metrics)) {}

  // Runs `drive`, and returns when all that it posted has been delivered. An exception of the
  // callback stops the job as SIGTERM does, and is then thrown here.
  TrainResult DeliverDuring(const std::function<TrainResult()>& drive);
  // For `drive`. It waits a little for the call to return, unless the callback is already behind.
  void Post(Metrics metrics);

 private:
  std::function<void(const Metrics&)> on_metrics_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Metrics> waiting_;  // The first is the one being delivered.
  bool ended_ = false;
};

}  // namespace lionet
