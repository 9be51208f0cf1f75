// What a resume means: training goes on from the same place in the data, with the updater's own
// count of updates, and says what has changed.
#pragma once

#include "driver/origin.h"
#include "lionet/run.h"

namespace lionet {

// The surveyed job with its `facts`, for a new run or for one that goes on from `saved`.
Job WithRunFacts(const Job& job, const RunOptions& options, const Saved* saved);

// Throws if the data has changed in a way that resuming cannot follow; prints other changes.
void CompareWithSaved(const Model& model, const Saved& saved, const RunFacts& facts);

}  // namespace lionet
