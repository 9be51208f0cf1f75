// Lengths that a job gives in epochs, as steps.
#pragma once

#include "job/job.h"

namespace lionet {

// For a job with its schemas. It goes by the job's `facts`, if they tell how many samples a step
// reads.
Job WithEpochsAsSteps(Job job);

}  // namespace lionet
