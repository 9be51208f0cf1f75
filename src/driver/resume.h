// What a resume means: training goes on from the same place in the data, with the updater's own
// count of updates, and says what has changed.
#pragma once

#include "driver/initial_state.h"
#include "lionet/run.h"

namespace lionet {

// The job with its `facts`, for a new run or for one that goes on from `saved`.
Job WithRunFacts(const Job& job, const RunOptions& options, const Saved* saved);

// Throws if the data has changed in a way that resuming cannot follow; prints other changes.
void CompareWithSaved(const TrainingPlan& plan, const Saved& saved, const RunFacts& facts);

}  // namespace lionet
