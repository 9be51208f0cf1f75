// From a command line to the job that it means.
#pragma once

#include "job/job.h"
#include "lionet/run.h"

namespace lionet {

// Loads the plug-ins, then reads the job with the options' overrides.
Job LoadJob(const RunOptions& options);

}  // namespace lionet
