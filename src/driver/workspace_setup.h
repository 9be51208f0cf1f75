// Making a workspace ready for a run, without losing what earlier runs left in it.
#pragma once

#include "job/job.h"
#include "lionet/run.h"
#include "store/workspace.h"

namespace lionet {

// Throws if the workspace holds a checkpoint.
void RefuseToOverwrite(const Workspace& workspace);

// `step` is the one that the run resumes at, or -1.
void PrepareWorkspace(Workspace& workspace, const Job& job, const RunOptions& options,
                      int64_t step);

}  // namespace lionet
