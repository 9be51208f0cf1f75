// What a server keeps on its device. The server allocates by this, and `lionet check` adds it up.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "runtime/device.h"
#include "train/training_plan.h"

namespace lionet {

// As sizes in bytes, or as buffers. Any but the first may be empty.
template <typename Room>
struct BucketMemory {
  Room newest{};    // A version: see UpdateBlock. Of a frozen bucket, just its numbers.
  Room previous{};  // The one before.
  // For workers to read, where they cannot read the newest version itself: the weights that are
  // evaluated, and each worker group's values.
  Room evaluated{};
  std::vector<Room> published{};
};

// By bucket. `number` counts through all server groups. Workers of the host can map it all.
std::map<int, BucketMemory<Buffer>> AllocateServer(const TrainingPlan& plan, int number,
                                                   Device& device);

// What the server in that process, if there is one, takes of its device, with its sums.
uint64_t ServerBytes(const TrainingPlan& plan, int process);

}  // namespace lionet
