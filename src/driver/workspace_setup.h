// Making a workspace ready for a run, without losing what earlier runs left in it.
#pragma once

#include <filesystem>
#include <vector>

#include "job/job.h"
#include "lionet/run.h"
#include "store/workspace.h"

namespace lionet {

// The job file, and the files and folders that its inputs and `checkpoint_path` name.
std::vector<std::filesystem::path> PathsReadBy(const Job& job);

// Throws if the workspace holds a checkpoint.
void RefuseToOverwrite(const Workspace& workspace);

// `step` is the one that the run resumes at, or -1. Afterwards the workspace's checkpoint of that
// step, if it has one, is the one resumed, none is later, and the best is of this line of training.
void PrepareWorkspace(Workspace& workspace, const Job& job, const RunOptions& options,
                      int64_t step);

}  // namespace lionet
