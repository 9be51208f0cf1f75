// Refuses a job that would run, but cannot mean what it says.
#pragma once

#include "train/training_plan.h"

namespace lionet {

// Throws, with the line, the cause and the cure, at the first rule that the job breaks.
void CheckRules(const TrainingPlan& plan);

}  // namespace lionet
