// A trained model's weights on a device of this process, in no more memory than training held them.
#pragma once

#include "train/executable.h"
#include "train/weight_layout.h"

namespace lionet {

// Gives each parameter's numbers, as a checkpoint has them, or nothing if they may stay zeros.
using ParameterReader = std::function<RangeReader(const Parameter&)>;

class ResidentWeights {
 public:
  // `table` has the holder 0, and `net` the outputs that are wanted of it. The weights pass through
  // the host a frame at a time.
  ResidentWeights(Device& device, const ParameterTable& table, const Net& net,
                  const ParameterReader& read);

  // For that net, or another of the same table.
  ParameterBuffers buffers() const { return {.own = block_, .layout = &layout_}; }

 private:
  WeightLayout layout_;
  Buffer block_;
};

}  // namespace lionet
