// The rounds of a net's repeated blocks, which are what the job's `recompute` computes again.
#pragma once

#include <cstddef>
#include <string_view>

#include "graph/graph.h"
#include "job/job.h"

namespace lionet {

// A round is the layers whose names agree up to their first part of only digits, as
// "model.layers.3." or "stage.0.". This gives a layer's or a parameter's name up to there, or
// nothing if it is in no round.
std::string_view RoundOf(std::string_view layer);
bool HasRounds(const Job& job);

// Sets the `round` and `backward` of each node's scope. Throws if the net has no round.
void MarkRounds(const Job& job, size_t forward_nodes, Graph& graph);

}  // namespace lionet
