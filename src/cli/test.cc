// lionet test
#include <cstdio>
#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto run = std::make_shared<RunOptions>();
  const auto from_job = std::make_shared<bool>();
  options.RequiredText("JOB", run->job, "The job file");
  options.Text("--checkpoint", run->checkpoint, "The weights (default: the workspace's newest)");
  options.Flag("--checkpoint-path", *from_job, "Take the weights from the job's checkpoint_path");
  AddJobOptions(options, *run);
  return [run, from_job] {
    const Weights weights = *from_job ? Weights::kCheckpointPath : Weights::kNewest;
    std::puts(ToJson(Test(*run, weights)).c_str());
    return 0;
  };
}

const Registration<Command> kCommand({"test"}, {"Evaluate a checkpoint on the job's test phase",
                                                "lionet test lenet.conf", Define});

}  // namespace
}  // namespace lionet
