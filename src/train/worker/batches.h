// Fills a net's feed block with one phase's data. A batch is a function of its place in the stream
// of records, so workers keep no position and any of them can make any micro-batch.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "data/sample_order.h"
#include "lionet/reader.h"
#include "train/training_plan.h"

namespace lionet {

struct BatchPlace {
  int64_t number = 0;  // Which batch of the stream it is. It keys the random draws.
  Range positions;     // In the stream. Rows of the batch beyond these are padding.
};

class Batches {
 public:
  // Opens and checks the files or, for a benchmark, makes records up.
  Batches(const TrainingPlan& plan, Phase phase);

  // How many records the first input has.
  int64_t size() const {
    return datasets_.empty() ? plan_.BatchSize(phase_) : datasets_[0]->size();
  }

  // Which of them stands at a position of the stream.
  int64_t RecordAt(int64_t position) const { return orders_[0].RecordAt(position); }

  // Equal for equal copies of the data, on any host.
  uint64_t fingerprint() const;

  // Whether Fill may run on several threads at once.
  bool FillsSideBySide() const;

  // The rate and the counters, which take CounterOffset(micro_batches) bytes.
  void FillHeader(const Pass& pass, int64_t number, std::span<std::byte> feed) const;
  // The header and the data.
  void Fill(const Pass& pass, const BatchPlace& place, std::span<std::byte> feed) const;

 private:
  // The factor that gives an input's weights a mean of 1 over these positions of the stream. The
  // net takes the plain mean of weight times loss, which is then the mean over the trained tokens.
  float WeightScale(int input, Range positions) const;
  // The positions that share one mean with a batch's: its own, or all those of its evaluation.
  Range AveragedWith(Range batch) const;
  std::optional<RandomStream> RandomAt(int64_t position) const;
  // Reads the record at `position` once, for all of `parts`: one input's feeds of one micro-batch.
  void FillRow(const NetInput& input, const std::vector<const Feed*>& parts, int64_t position,
               int64_t row, int64_t rows, float weight_scale, std::span<std::byte> feed) const;

  // The last result of WeightScale for an input, which the next micro-batch is likely to need.
  struct KnownScale {
    std::mutex mutex;
    Range positions;
    float scale = 1;
  };

  const TrainingPlan& plan_;
  Phase phase_;
  RandomStream random_;
  RandomStream augment_;  // Forked by position, which tells both the step and the sample.
  std::vector<std::unique_ptr<Dataset>> datasets_;
  std::vector<SampleOrder> orders_;
  mutable std::vector<KnownScale> scales_;
};

// Writes a record, as values or as indices, into one of a feed's `rows`.
void PutRecord(const Feed& part, int64_t row, int64_t rows, std::span<const float> record,
               std::span<std::byte> feed);

// The input's records in one phase, checked against what the net does with them.
std::unique_ptr<Dataset> OpenInput(const Job& job, const NetInput& input, Phase phase);

// Reads the mean and std files that a job names.
StatisticReader FileStatistics(const Job& job);

}  // namespace lionet
