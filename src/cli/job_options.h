// The options that every command which runs a job shares.
#pragma once

#include "cli/options.h"
#include "lionet/run.h"

namespace lionet {

// All but the job itself, which a command may or may not require.
void AddJobOptions(Options& options, RunOptions& run);

// The job and the weights of a trained model.
void AddModelOptions(Options& options, RunOptions& run);

// For a command that computes in its own process.
void AddDeviceOptions(Options& options, RunOptions& run);

// The paths of --input by name, with "" for none. A word is NAME=PATH, unless it is the path of a
// file, as "day=7/new.csv" may be.
std::map<std::string, std::string> ParseInputs(const std::vector<std::string>& words);

}  // namespace lionet
