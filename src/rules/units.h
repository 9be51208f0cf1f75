// The way back from the numbers that a net was fitted to, to those of the training file.
#pragma once

#include <vector>

#include "rules/input_files.h"

namespace lionet {

// One for each of the `width` values of an answer that is fitted to the layer `targets`, or none if
// the answer needs no scaling. It undoes a table's standardising and the means and deviations of
// the input that has the targets, through any layers that only move or pick its values. Targets
// that a layer computes stay as they are.
std::vector<Unit> TargetUnits(const Job& job, Phase phase, const LayerProto& targets,
                              int64_t width);

// Whether a target lies so far from 0, for its deviation, that float32 would lose its differences.
bool NeedDouble(const std::vector<Unit>& units);

}  // namespace lionet
