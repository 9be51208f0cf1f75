// Splitting one data set into a part to train on and a part to evaluate. The split is random, as
// files are often sorted by class, and follows from the seed and the number of records alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/sample_order.h"
#include "lionet/reader.h"

namespace lionet {

class HoldOut {
 public:
  // Throws, naming the data, if either part would be empty.
  HoldOut(const std::string& name, int64_t size, double fraction, RandomStream random);

  std::vector<bool> HeldRecords() const;
  std::unique_ptr<Dataset> Part(std::unique_ptr<Dataset> whole, bool held) const;

 private:
  int64_t size_;
  int64_t held_;
  SampleOrder order_;  // Its first `held_` records are held out.
};

}  // namespace lionet
