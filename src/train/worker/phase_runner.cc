#include "train/worker/phase_runner.h"

#include <algorithm>
#include <numeric>

namespace lionet {

PhaseRunner::PhaseRunner(Phase phase, std::vector<Pass> passes, Device& device,
                         const Executable::Options& options)
    : phase_(phase),
      device_(device),
      passes_(std::move(passes)),
      drained_(passes_[0].net->metric_names.size()) {
  for (const Pass& pass : passes_) {
    if (executables_.contains(pass.net)) continue;
    executables_.emplace(pass.net, Compile(device, *pass.net, options));
  }
}

std::vector<Buffer> PhaseRunner::metric_blocks() const {
  std::vector<Buffer> blocks;
  blocks.reserve(executables_.size());
  for (const auto& entry : executables_) blocks.push_back(entry.second.metrics());
  return blocks;
}

size_t PhaseRunner::feed_bytes() const {
  uint64_t bytes = 0;
  for (const auto& entry : executables_) bytes = std::max(bytes, entry.second.feed().size);
  return bytes;
}

void PhaseRunner::Run(size_t pass, std::span<const std::byte> feed, int64_t real_rows) {
  const Pass& run = passes_[pass];
  for (size_t i = 0; i < run.first_rows.size(); ++i) {
    const MicroBatch& micro_batch = run.net->micro_batches[i];
    if (micro_batch.worker != run.part) continue;
    samples_ += std::clamp<int64_t>(real_rows - run.first_rows[i], 0, micro_batch.rows);
  }
  executable(pass).Feed(feed);
  captured_[pass]();
}

// Other workers' metrics in the block stay 0.
std::vector<double> PhaseRunner::DeviceSums() const {
  std::vector<double> sums = drained_;
  for (const auto& [net, executable] : executables_) {
    const std::vector<float> floats = device_.Read(executable.metrics());
    for (const Metric& metric : net->metrics) {
      const double sum = std::accumulate(floats.begin() + metric.floats.first,
                                         floats.begin() + metric.floats.end, 0.0);
      sums[metric.name] += sum / metric.positions;
    }
  }
  return sums;
}

void PhaseRunner::ZeroDeviceSums() const {
  for (const auto& entry : executables_) device_.Zero(entry.second.metrics());
}

wire::Report PhaseRunner::Sums(int64_t step) {
  wire::Report report;
  report.set_phase(phase_);
  report.set_step(step);
  report.set_samples(samples_);
  for (const double sum : DeviceSums()) report.add_sums(sum);
  return report;
}

void PhaseRunner::Drain() {
  drained_ = DeviceSums();
  ZeroDeviceSums();
}

void PhaseRunner::Reset() {
  std::ranges::fill(drained_, 0);
  samples_ = 0;
  ZeroDeviceSums();
}

}  // namespace lionet
