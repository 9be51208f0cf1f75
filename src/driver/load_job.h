// From a command line to the job that it means.
#pragma once

#include "job/job.h"
#include "lionet/run.h"
#include "train/model.h"

namespace lionet {

// Loads the plug-ins, reads the job with the options' overrides, and completes it with what only
// its data can tell: shapes, classes, column statistics, and epochs as steps. A test, and
// Task::kGenerate for any use of the model, take classes and statistics from the checkpoint. A
// benchmark reads only what has no `shape`.
Job LoadJob(const RunOptions& options, Task task = Task::kTrain);

}  // namespace lionet
