// Held out stays held out. A split is drawn by place, so it would move with any record that is
// added, removed or sorted elsewhere. A run therefore records a hash of its data and of each
// held-out record. If the data has changed, the held-out records are looked up by their hashes, and
// all others count as training records, but for those of a held-out group or time.
#pragma once

#include <map>

#include "data/pins.h"

namespace lionet {

// For each input with `hold_out` that the plan reads. Throws where a trained split cannot be kept.
std::map<const LayerProto*, SplitFactsProto> PinSplits(const Job& job, const PinPlan& plan);

}  // namespace lionet
