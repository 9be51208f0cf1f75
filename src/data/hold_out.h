// One data set as a part to train on, a part to validate with, and perhaps a third for tests. A
// random split follows from the seed and the number of records alone. Any other is drawn once (see
// split.h) and travels with the job, as does one whose data has changed (see pinned_split.h).
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/range.h"
#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

// Checkpoints hold these numbers.
enum class SplitPart : uint8_t { kTraining, kValidation, kTest, kUnused };
using SplitParts = std::vector<SplitPart>;  // One for each record.

// How many of `size` records `hold_out` and `test_hold_out` ask for.
struct HeldCounts {
  // Throws, naming the data, if any part would be empty.
  HeldCounts(const StoreProto& store, int64_t size);

  int64_t validation;
  int64_t test;
};

class HoldOut {
 public:
  HoldOut(int64_t size, HeldCounts counts, RandomStream random);
  // The records at these places, which rise, are held out.
  HoldOut(int64_t size, const std::vector<int64_t>& held, RandomStream random);
  // Evaluations read only this `share` of the part for validation.
  HoldOut(const SplitParts& parts, double share, RandomStream random);

  int64_t training_records() const { return training_.size(); }
  SplitParts parts() const;
  // Whether the phase reads each record. Tests read those of validation, if they have none.
  std::vector<bool> ReadIn(Phase phase) const;
  std::unique_ptr<Dataset> Subset(std::unique_ptr<Dataset> whole, Phase phase) const;

 private:
  Range PositionsOf(Phase phase) const;

  int64_t size_;
  // An order of the records, in which each part is a run of positions.
  std::function<int64_t(int64_t)> record_at_;
  Range validation_;
  Range test_;
  Range training_;
};

// What `store_conf.hold_out` draws from: the seed of a pinned split, else the job's.
RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned = {});
// How a store's `hold_out`, which is above 0, cuts its `size` records.
HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size);
// Has SplitOf give these parts, for a store of this `hold_out`.
void RecordParts(const SplitParts& parts, float hold_out, SplitFactsProto& split);

}  // namespace lionet
