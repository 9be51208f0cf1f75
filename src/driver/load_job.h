// From a command line to the job and the checkpoint that it means.
#pragma once

#include <optional>

#include "driver/saved.h"
#include "job/job.h"
#include "lionet/run.h"
#include "train/training_plan.h"

namespace lionet {

struct LoadedJob {
  Job job;
  std::optional<Saved> saved;  // To resume from, or to use.
};

// Loads the plug-ins, reads the job with the options' overrides, and completes it with what only
// its data or its checkpoint can tell: shapes, classes, column statistics, the held-out records,
// and epochs as steps.
LoadedJob LoadToTrain(const RunOptions& options);
// `options.job` may also be a workspace or a checkpoint. Without a `pick`, the weights are those
// of `checkpoint_path`.
LoadedJob LoadToUse(const RunOptions& options, std::optional<Pick> pick, Task task,
                    const TestData& data = {});
// Its two halves. The first reads no data.
LoadedJob FindModel(const RunOptions& options, std::optional<Pick> pick);
LoadedJob CompleteToUse(LoadedJob loaded, Task task, const TestData& data = {});
// For any use of the model on new data. `options.batch` is no part of its job.
LoadedJob LoadModel(RunOptions options);
// It reads only what has no `shape`.
Job LoadToBench(const RunOptions& options);

}  // namespace lionet
