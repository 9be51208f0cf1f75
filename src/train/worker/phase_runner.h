// One worker's passes of one phase: their compiled nets, and the sums of their metrics.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "comm/messages.pb.h"
#include "metrics/tally.h"
#include "train/executable.h"
#include "train/training_plan.h"

namespace lionet {

class PhaseRunner {
 public:
  // Each net is compiled once, however many of the passes run it.
  PhaseRunner(Phase phase, std::vector<Pass> passes, Device& device,
              const Executable::Options& options);

  const std::vector<Pass>& passes() const { return passes_; }
  const Executable& executable(size_t pass) const { return executables_.at(passes_[pass].net); }
  std::vector<Buffer> metric_blocks() const;
  // Enough for the feed of any pass.
  size_t feed_bytes() const;

  // Once for each pass, in order.
  void CaptureNext(Hooks hooks, const Gradients& gradients = {}) {
    captured_.push_back(executable(captured_.size()).Capture(std::move(hooks), gradients));
  }
  // Uploads the pass's feed, or its start, and runs it with its hooks. Its samples are its rows
  // below `real_rows` in the batch.
  void Run(size_t pass, std::span<const std::byte> feed, int64_t real_rows);

  // The sums since the last Reset. It waits for the device.
  wire::Report Sums(int64_t step);
  // Moves the sums from the device's floats to doubles, before they grow too large to add to.
  void Drain();
  void Reset();
  // For an evaluation: moves the sums and predictions of the pass that has just run into a tally.
  // `positions` are those of its batch's real rows. With `record_at`, each sample is listed.
  void Tally(size_t pass, int64_t batch, Range positions,
             const std::function<int64_t(int64_t position)>& record_at, Tallier& tallier);
  // Few enough for a float to add up a metric of one row with little loss.
  static constexpr int64_t kRunsBetweenDrains = 1024;

 private:
  std::vector<double> DeviceSums() const;
  void ZeroDeviceSums() const;

  Phase phase_;
  Device& device_;
  std::vector<Pass> passes_;
  std::map<const Net*, Executable> executables_;
  std::vector<Action> captured_;  // By pass.
  std::vector<double> drained_;   // As AddTermSums has them.
  int64_t samples_ = 0;
  int64_t drained_samples_ = 0;
};

}  // namespace lionet
