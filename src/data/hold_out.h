// Splitting one data set into a part to train on and a part to evaluate. The split is random, as
// files are often sorted by class, and follows from the seed and the number of records alone,
// unless the data has changed under a split that is pinned (see pins.h).
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "job/job.h"
#include "lionet/reader.h"

namespace lionet {

class HoldOut {
 public:
  // Throws, naming the data, if either part would be empty.
  HoldOut(const std::string& name, int64_t size, double fraction, RandomStream random);

  // The records at these places, which rise, are held out.
  HoldOut(int64_t size, const std::vector<int64_t>& held, RandomStream random);

  int64_t training_records() const { return size_ - held_; }
  std::vector<bool> HeldRecords() const;
  std::unique_ptr<Dataset> Part(std::unique_ptr<Dataset> whole, bool held) const;

 private:
  int64_t size_;
  int64_t held_;
  // An order of all the records, whose first `held_` are held out.
  std::function<int64_t(int64_t)> record_at_;
};

// What `store_conf.hold_out` draws from: the seed of a pinned split, else the job's.
RandomStream SplitStream(const Job& job, const SplitFactsProto& pinned = {});
// How a store's `hold_out`, which is above 0, cuts its `size` records.
HoldOut SplitOf(const Job& job, const StoreProto& store, int64_t size);

}  // namespace lionet
