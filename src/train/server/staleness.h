// How a server allows for stale gradients, where G worker groups share it. A gradient is then made
// from weights that lack the other groups' G - 1 updates, and momentum turns that delay into
// oscillation at rates that are safe for one group. Three things act against it, under any updater:
//  - Each update takes 1 / G of the rate, so that all groups together make one step of the job.
//  - A group is given the weights that the server expects to have when its gradient comes back.
//  - The rate warms up. An untrained net's loss curves most sharply, and flattens to suit the rate.
#pragma once

#include <cstdint>
#include <optional>

#include "base/range.h"
#include "graph/graph.h"
#include "train/training_plan.h"

namespace lionet {

// Whether any of that happens.
bool AllowsForStaleness(const TrainingPlan& plan);

// The factor of the rate in the update that a group's gradient of `step` leads to.
float RateFactor(const TrainingPlan& plan, int64_t step);

// Block 0 holds these floats of the servers' block after an update. Block 1 holds them as they were
// before, and becomes after + (G - 1) (after - before). There is no graph if the weights are to be
// handed out as they are.
std::optional<Graph> LookAheadGraph(const TrainingPlan& plan, Range floats);

}  // namespace lionet
