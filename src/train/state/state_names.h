// What a checkpoint calls the slots of a parameter. A moving average takes over the parameter's own
// name, so that whoever reads the file gets the average. Slot 0, which training goes on from, then
// has its UnaveragedName. If the file lacks that, it starts as the average does.
#pragma once

#include <string>

#include "train/state/state_io.h"

namespace lionet {

inline std::string StateName(const std::string& parameter, const std::string& state) {
  return "state/" + parameter + "/" + state;
}

inline std::string UnaveragedName(const std::string& parameter) {
  return StateName(parameter, "unaveraged");
}

// Whether it is slot 0 or its average.
inline bool HoldsWeights(const StateTensor& tensor) {
  return tensor.slot == 0 || tensor.name == tensor.parameter->name;
}

}  // namespace lionet
