// lionet train
#include <unistd.h>

#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"
#include "launch/console.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto run = std::make_shared<RunOptions>();
  options.RequiredText("JOB", run->job, "The job file");
  options.Flag("--resume", run->resume, "Go on from the workspace's newest checkpoint, if any");
  options.Text("--checkpoint", run->checkpoint, "With --resume: go on from this one instead");
  options.Flag("--overwrite", run->overwrite, "Start again, removing an earlier run's files");
  AddJobOptions(options, *run);
  return [run] {
    const TrainResult result = Train(*run);
    if (result.test) PrintTo(STDOUT_FILENO, ToJson(*result.test) + "\n");
    return result.signal == 0 ? 0 : 128 + result.signal;
  };
}

const Registration<Command> kCommand({"train"},
                                     {"Run a job; it ends with a checkpoint and a test",
                                      "lionet train lenet.conf --workers 2 --servers 1", Define});

}  // namespace
}  // namespace lionet
