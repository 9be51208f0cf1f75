// The checks on a job that need no shapes. Each throws an Error with the file and line.
#pragma once

#include "job/job.h"

namespace lionet {

// Everything, for the phases that the job can run. Job's constructor calls it.
void Validate(const Job& job);

// The layers of one phase: their settings, names and sources. For a caller that builds a phase
// which the job does not declare.
void ValidatePhase(const Job& job, Phase phase);

}  // namespace lionet
