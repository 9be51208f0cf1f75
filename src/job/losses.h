// What a job's losses ask of its data.
#pragma once

#include <vector>

#include "job/job.h"

namespace lionet {

// The losses and measures whose labels or targets come straight from the input.
std::vector<const LayerProto*> LabelReaders(const JobProto& job, const LayerProto& input);

// Whether the layer fits its first source to its second as plain numbers. Either its traits say so,
// or they give no meaning, and it ends the net and reads an input that has only numeric targets.
bool FitsNumbers(const JobProto& job, const LayerProto& layer);

// Whether a loss weighs the classes by their counts in the training data.
bool BalancesClasses(const LayerProto& layer);

// Whether training mixes the input's records, by mixup or CutMix.
bool MixesRecords(const LayerProto& input);

}  // namespace lionet
