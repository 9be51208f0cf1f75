// How the blocks of parameters are cut for travelling and for updating.
//
// A block is first cut into units, which are runs of whole parameters: a unit is what a worker
// gives memory for only as long as it needs it. Each unit is then cut into buckets, which have one
// owner each.
#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "net/parameters.h"

namespace lionet {

class TrainingPlan;

// A range of a block of the servers' that travels, and is updated, as one.
struct Bucket {
  ParameterGroup group;
  Range floats;
  Range bytes;     // In a worker's copy of the block: see WeightLayout.
  int server = 0;  // Which one of each server group holds it.
  int master = 0;  // The server group that gathers the others' changes of it, and saves it.
};

struct ParameterUnit {
  ParameterGroup group;
  Range floats;
  Range bytes;
  Range buckets;
};

// A range of a holder's block whose squares are summed as one, for the gradient's norm.
struct NormPart {
  int holder = kServers;
  Range floats;
};

// The buckets that train come first. Frozen ones follow under `shard_parameters`, and otherwise
// there are none, as each worker has all that is frozen.
class Buckets {
 public:
  // The plan lacks only its buckets.
  explicit Buckets(const TrainingPlan& plan);

  const Bucket& operator[](int64_t index) const { return buckets_.at(index); }
  std::span<const Bucket> all() const { return buckets_; }
  std::span<const Bucket> trained() const { return all().first(trained_); }
  const std::vector<ParameterUnit>& units() const { return units_; }
  // None unless updates wait for the norm. Then the first ones are the buckets that train.
  const std::vector<NormPart>& norm_parts() const { return norm_parts_; }

 private:
  std::vector<Bucket> buckets_;
  size_t trained_ = 0;
  std::vector<ParameterUnit> units_;
  std::vector<NormPart> norm_parts_;
};

}  // namespace lionet
