// A drawing of a job's net, in Graphviz's language.
#pragma once

#include <string>

#include "train/training_plan.h"

namespace lionet {

// A box a layer, with its shape, its parameters and, among several workers, who computes what.
std::string DrawNet(const TrainingPlan& plan);
// Of a net that is not being trained.
std::string DrawNet(const Job& job, Phase phase, const Net& net, const ParameterTable& table);

}  // namespace lionet
