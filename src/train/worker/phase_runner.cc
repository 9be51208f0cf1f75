#include "train/worker/phase_runner.h"

#include <algorithm>
#include <utility>

namespace lionet {
namespace {

// Of each of the net's micro-batches, the worker's rows that lie below `real_rows` in the batch.
std::vector<int64_t> RealRows(const Pass& pass, int64_t real_rows) {
  std::vector<int64_t> rows(pass.first_rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const MicroBatch& micro_batch = pass.net->micro_batches[i];
    if (micro_batch.worker != pass.part) continue;
    rows[i] = std::clamp<int64_t>(real_rows - pass.first_rows[i], 0, micro_batch.rows);
  }
  return rows;
}

}  // namespace

PhaseRunner::PhaseRunner(Phase phase, std::vector<Pass> passes, Device& device,
                         const Executable::Options& options)
    : phase_(phase),
      device_(device),
      passes_(std::move(passes)),
      drained_(2 * passes_[0].net->metric_terms.size()) {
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
  for (const int64_t rows : RealRows(passes_[pass], real_rows)) samples_ += rows;
  executable(pass).Feed(feed);
  captured_[pass]();
}

std::vector<double> PhaseRunner::DeviceSums() const {
  std::vector<double> sums = drained_;
  int64_t samples = samples_ - drained_samples_;
  for (const auto& [net, executable] : executables_) {
    AddTermSums(*net, device_.Read(executable.metrics()), std::exchange(samples, 0), sums);
  }
  return sums;
}

void PhaseRunner::Tally(size_t pass, int64_t batch, Range positions,
                        const std::function<int64_t(int64_t)>& record_at, Tallier& tallier) {
  const Pass& run = passes_[pass];
  const std::vector<float> metrics = device_.Read(executable(pass).metrics());
  const std::vector<float> rows =
      run.net->predicted.empty() ? std::vector<float>() : device_.Read(executable(pass).rows());
  device_.Zero(executable(pass).metrics());
  EvaluatedPass evaluated{*run.net, run.part, batch, RealRows(run, positions.size()),
                          metrics,  rows};
  if (record_at) {
    evaluated.record_at = [&](int micro_batch, int64_t row) {
      return record_at(positions.first + run.first_rows[micro_batch] + row);
    };
  }
  tallier.Add(evaluated);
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
  drained_samples_ = samples_;
  ZeroDeviceSums();
}

void PhaseRunner::Reset() {
  std::ranges::fill(drained_, 0);
  samples_ = drained_samples_ = 0;
  ZeroDeviceSums();
}

}  // namespace lionet
