// The feeds of a worker's training passes, one after another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "data/prefetcher.h"
#include "train/process_context.h"
#include "train/worker/batches.h"
#include "train/worker/phase_runner.h"

namespace lionet {

// The groups take the stream's batches in turn, so each has records and draws of its own.
inline BatchPlace TrainingPlace(const TrainingPlan& plan, int worker, int64_t step) {
  const int64_t number = step * plan.topology().worker_groups + plan.topology().GroupOf(worker);
  const int64_t batch = plan.BatchSize(kTrain);
  return {number, {number * batch, (number + 1) * batch}};
}

class TrainingFeeder {
 public:
  TrainingFeeder(const ProcessContext& context, const Batches& batches, const PhaseRunner& runner,
                 Range steps)
      : context_(context), batches_(batches), passes_(runner.passes()), first_step_(steps.first) {
    const auto fill = [this](int64_t item, std::span<std::byte> feed) {
      batches_.Fill(PassOf(item), PlaceOf(item), feed);
    };
    if (context.plan.task() == Task::kTrain) {
      // A GPU may take a small net's step faster than one thread can read its batch.
      ahead_.emplace(runner.feed_bytes(), steps.size() * std::ssize(passes_), fill,
                     context.device.backend().info().is_gpu ? batches.ThreadsForGpu() : 1);
      return;
    }
    // A benchmark's data stays on the device, as the peer's does, so its feeds are only headers.
    header_.resize(runner.feed_bytes());
    for (int pass = 0; pass < std::ssize(passes_) && steps.first == 0; ++pass) {
      fill(pass, header_);
      runner.executable(pass).Feed(header_);
    }
    header_.resize(CounterOffset(passes_[0].first_rows.size()));
  }

  // It is valid until the next call. Throws what the reader has thrown.
  std::span<const std::byte> Next() {
    if (ahead_) return ahead_->Next();
    const int64_t item = headers_made_++;
    batches_.FillHeader(PassOf(item), PlaceOf(item).number, header_);
    return header_;
  }

 private:
  const Pass& PassOf(int64_t item) const { return passes_[item % std::ssize(passes_)]; }
  BatchPlace PlaceOf(int64_t item) const {
    return TrainingPlace(context_.plan, context_.process, first_step_ + item / std::ssize(passes_));
  }

  const ProcessContext& context_;
  const Batches& batches_;
  const std::vector<Pass>& passes_;
  int64_t first_step_;
  std::vector<std::byte> header_;
  int64_t headers_made_ = 0;
  std::optional<Prefetcher> ahead_;
};

}  // namespace lionet
