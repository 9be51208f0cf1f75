// The options that every command which runs a job shares.
#pragma once

#include "cli/options.h"
#include "lionet/run.h"

namespace lionet {

// All but the job itself, which a command may or may not require.
void AddJobOptions(Options& options, RunOptions& run);

}  // namespace lionet
