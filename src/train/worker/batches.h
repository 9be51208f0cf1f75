// Fills a net's feed block with one phase's data. A batch is a function of its place in the stream
// of records, so workers keep no position and any of them can make any micro-batch.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "data/augment/augmenter.h"
#include "data/augment/mix.h"
#include "data/sample_order.h"
#include "lionet/reader.h"
#include "train/training_plan.h"
#include "train/worker/label_totals.h"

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

  // How many threads should run Fill at once, to keep up with a GPU.
  int ThreadsForGpu() const;

  // The rate and the counters, which take CounterOffset(micro_batches) bytes.
  void FillHeader(const Pass& pass, int64_t number, std::span<std::byte> feed) const;
  // The header and the data.
  void Fill(const Pass& pass, const BatchPlace& place, std::span<std::byte> feed) const;

 private:
  // One input's feeds of one micro-batch.
  struct Rows {
    int input = 0;
    Range batch;        // The whole batch's positions in the stream.
    int64_t first = 0;  // The micro-batch's first row in the batch.
    int64_t count = 0;
    std::vector<const Feed*> fields{};  // Those of the records.
    std::vector<const Feed*> totals{};  // Those of net/batch_feeds.h, but for the mix's share.
    const Feed* mix_share = nullptr;
  };

  // The last totals of an input, which the next micro-batch is likely to need.
  struct KnownTotals {
    std::mutex mutex;
    Range positions;
    LabelTotals totals;
  };

  // Reads, checks and augments the wanted fields of the record at `position`.
  void Read(int input, int64_t position, const RecordBuffer& record) const;
  // Reads a row's record once, for all its own feeds and for the next row's as its partner. Row -1
  // is only a partner.
  RecordBuffer FillRow(const Rows& rows, int64_t row, std::span<std::byte> feed) const;
  void FillMixed(const Rows& rows, int64_t number, std::span<std::byte> feed) const;
  void FillTotals(const Rows& rows, std::span<std::byte> feed) const;
  // The positions that share one mean with a batch's: its own, or all those of its evaluation.
  Range AveragedWith(Range batch) const;

  const TrainingPlan& plan_;
  Phase phase_;
  RandomStream random_;
  RandomStream augment_;  // Forked by position, which tells both the step and the sample.
  std::vector<std::unique_ptr<Dataset>> datasets_;
  std::vector<SampleOrder> orders_;
  std::vector<std::optional<augment::Augmenter>> augmenters_;
  mutable std::vector<KnownTotals> totals_;
};

// Writes a record, as values or as indices, into one of a feed's `rows`.
void PutRecord(const Feed& part, int64_t row, int64_t rows, std::span<const float> record,
               std::span<std::byte> feed);

// The input's records in one phase, checked against what the net does with them.
std::unique_ptr<Dataset> OpenInput(const Job& job, const NetInput& input, Phase phase);

// Reads the mean and std files that a job names.
StatisticReader FileStatistics(const Job& job);

}  // namespace lionet
