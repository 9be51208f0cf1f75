// Refuses a job that would run, but cannot mean what it says.
#pragma once

#include "train/model.h"

namespace lionet {

// Throws, with the line, the cause and the cure, at the first rule that the job breaks.
void CheckRules(const Model& model);

}  // namespace lionet
