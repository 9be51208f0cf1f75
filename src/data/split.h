// Choosing the held-out records by what they hold: by class, by group or by time.
#pragma once

#include <vector>

#include "data/hold_out.h"

namespace lionet {

// The kind that the settings name or imply. They alone never imply kStratified.
StoreProto::Split SplitKind(const StoreProto& store);
// Whether it is by group or by time.
bool KeepsApart(StoreProto::Split kind);

// Throws if an input's settings for splitting contradict each other.
void CheckSplitSettings(const Job& job, const LayerProto& input);

// Inputs that are read side by side are split alike. This is the one of them whose records decide:
// the one that names a kind, or else has the classes. Throws if two name different kinds.
const LayerProto& DecidingInput(const Job& job, const std::vector<const LayerProto*>& inputs);

// Draws the parts of all of an input's `records`, with the seed of `split`, and adds them to it. A
// random split needs nothing added.
void DrawSplit(const Job& job, const LayerProto& input, const Dataset& records,
               SplitFactsProto& split);

// Takes out of use each record that would tell of a later part: one of a held-out group, or one
// that reaches into the time of that part. Returns how many it took.
int64_t KeepApart(StoreProto::Split kind, const Dataset& records, SplitParts& parts);

}  // namespace lionet
