// What is wrong, or likely not meant, between inputs that are each sound by themselves.
#pragma once

#include <string>
#include <vector>

#include "job/job.h"

namespace lionet {

// Throws if the layer holds records out that no other phase reads.
void CheckHeldOutIsRead(const Job& job, const LayerProto& layer);

// For a surveyed job. Throws if an evaluation would be given other numbers than training for the
// same CSV, and returns warnings of what is only suspect.
std::vector<std::string> CheckInputsAgree(const Job& job, Phase phase);

}  // namespace lionet
