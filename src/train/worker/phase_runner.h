// One worker's compiled programs, data and metric sums for one phase.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "comm/messages.pb.h"
#include "runtime/program.h"
#include "train/worker/batches.h"

namespace lionet {

class PhaseRunner {
 public:
  struct Compiled {
    std::unique_ptr<Program> program;
    Buffer feed;
    Buffer metrics;
    Buffer rows;
  };

  // Opens the data.
  PhaseRunner(const TrainingPlan& plan, Phase phase, int worker, Device& device);
  void Compile();

  const Batches& batches() const { return batches_; }
  const std::vector<Pass>& passes() const { return passes_; }
  const Compiled& compiled(const Pass& pass) const { return compiled_.at(pass.net); }
  std::vector<Buffer> metric_blocks() const;
  // Enough for the feed of any pass.
  size_t feed_bytes() const;

  // Uploads the start of a pass's feed block, or all of it, and counts the pass's samples, which
  // are its rows below `real_rows` in the batch.
  void Feed(const Pass& pass, std::span<const std::byte> bytes, int64_t real_rows);

  // The sums since the last Reset. It waits for the device.
  wire::Report Sums(int64_t step);
  // Moves the sums from the device's floats to doubles, before they grow too large to add to.
  void Drain();
  void Reset();

 private:
  std::vector<double> DeviceSums() const;
  void ZeroDeviceSums() const;

  Phase phase_;
  Device& device_;
  Batches batches_;
  std::vector<Pass> passes_;
  std::map<const Net*, Compiled> compiled_;
  std::vector<double> drained_;
  int64_t samples_ = 0;
};

}  // namespace lionet
