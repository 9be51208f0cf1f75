#include "driver/metrics_callback.h"

#include <gtest/gtest.h>

#include <future>
#include <stdexcept>
#include <thread>
#include <vector>

#include "launch/stop_signals.h"

namespace lionet {
namespace {

TEST(MetricsCallbackTest, TheJobGoesOnWhileACallBlocks) {
  std::promise<void> posted_all;
  const std::shared_future<void> all_posted = posted_all.get_future();
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<int64_t> steps;
  MetricsCallback callback([&](const Metrics& metrics) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    all_posted.wait();
    steps.push_back(metrics.step);
  });
  const TrainResult result = callback.DeliverDuring([&] {
    for (const int64_t step : {1, 2, 3}) callback.Post({"train", step, 0, {}});
    posted_all.set_value();
    return TrainResult{3, "", std::nullopt, 0};
  });
  EXPECT_EQ(result.step, 3);
  EXPECT_EQ(steps, (std::vector<int64_t>{1, 2, 3}));
}

TEST(MetricsCallbackTest, AnExceptionStopsTheJobAndIsThrownOnceThatHasEnded) {
  const StopSignals signals;
  MetricsCallback callback([](const Metrics& /*metrics*/) { throw std::logic_error("mine"); });
  bool ended = false;
  const auto drive = [&] {
    callback.Post({});
    while (StopSignals::Received() == 0) std::this_thread::yield();
    ended = true;
    return TrainResult();
  };
  EXPECT_THROW(callback.DeliverDuring(drive), std::logic_error);
  EXPECT_TRUE(ended);
  const StopSignals forgotten;  // Later tests find no signal on record.
}

}  // namespace
}  // namespace lionet
