// Which record stands at each position of the endless stream that a job reads.
#pragma once

#include <cstdint>

#include "lionet/random.h"

namespace lionet {

// Every epoch, a run of `size` positions, holds each record once. The stream starts a random
// 0 to `random_skip` records in. Nothing is stored, so any worker can ask for any position.
class SampleOrder {
 public:
  SampleOrder(int64_t size, bool shuffle, int64_t random_skip, RandomStream random);

  int64_t RecordAt(int64_t position) const;

 private:
  int64_t size_;
  bool shuffle_;
  int64_t skip_;
  RandomStream random_;
};

}  // namespace lionet
