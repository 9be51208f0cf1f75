#include "train/worker/phase_runner.h"

#include <algorithm>
#include <numeric>

namespace lionet {

PhaseRunner::PhaseRunner(const TrainingPlan& plan, Phase phase, int worker, Device& device)
    : phase_(phase),
      device_(device),
      batches_(plan, phase),
      passes_(plan.Passes(phase, worker)),
      drained_(plan.AnyNet(phase).metric_names.size()) {}

void PhaseRunner::Compile() {
  for (const Pass& pass : passes_) {
    if (compiled_.contains(pass.net)) continue;
    compiled_[pass.net] = {std::make_unique<Program>(device_, WorkerGraph(*pass.net, pass.part)),
                           device_.Allocate(pass.net->feed_bytes[pass.part]),
                           device_.Allocate(pass.net->metric_floats * sizeof(float)),
                           device_.Allocate(pass.net->output_floats * sizeof(float))};
  }
}

std::vector<Buffer> PhaseRunner::metric_blocks() const {
  std::vector<Buffer> blocks;
  blocks.reserve(compiled_.size());
  for (const auto& entry : compiled_) blocks.push_back(entry.second.metrics);
  return blocks;
}

size_t PhaseRunner::feed_bytes() const {
  uint64_t bytes = 0;
  for (const auto& entry : compiled_) bytes = std::max(bytes, entry.second.feed.size);
  return bytes;
}

void PhaseRunner::Feed(const Pass& pass, std::span<const std::byte> bytes, int64_t real_rows) {
  const Buffer feed = compiled(pass).feed;
  const auto size = std::min<uint64_t>(bytes.size(), feed.size);
  device_.backend().Upload(bytes.first(size), feed.View(0, size));
  for (size_t i = 0; i < pass.first_rows.size(); ++i) {
    const MicroBatch& micro_batch = pass.net->micro_batches[i];
    if (micro_batch.worker != pass.part) continue;
    samples_ += std::clamp<int64_t>(real_rows - pass.first_rows[i], 0, micro_batch.rows);
  }
}

// Other workers' metrics in the block stay 0.
std::vector<double> PhaseRunner::DeviceSums() const {
  std::vector<double> sums = drained_;
  for (const auto& [net, compiled] : compiled_) {
    const std::vector<float> floats = device_.Read(compiled.metrics);
    for (const Metric& metric : net->metrics) {
      const double sum = std::accumulate(floats.begin() + metric.floats.first,
                                         floats.begin() + metric.floats.end, 0.0);
      sums[metric.name] += sum / metric.positions;
    }
  }
  return sums;
}

void PhaseRunner::ZeroDeviceSums() const {
  for (const auto& entry : compiled_) device_.Zero(entry.second.metrics);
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
