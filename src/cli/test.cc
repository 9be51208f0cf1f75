// lionet test
#include <cstdio>
#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto run = std::make_shared<RunOptions>();
  const auto data = std::make_shared<TestData>();
  const auto inputs = std::make_shared<std::vector<std::string>>();
  const auto from_job = std::make_shared<bool>();
  const auto details = std::make_shared<bool>();
  options.RequiredText("JOB", run->job, "The job file, its workspace or a checkpoint");
  options.Repeated("--input", *inputs,
                   "Labelled data to score whole; NAME=PATH for each of several inputs");
  options.Text("--labels", data->labels, "The labels of a .npy or IDX --input");
  options.Text("--checkpoint", run->checkpoint,
               "The weights (default: the workspace's best, else its newest)");
  options.Flag("--checkpoint-path", *from_job, "Take the weights from the job's checkpoint_path");
  options.Flag("--details", *details,
               "Add each class's or target's figures, and the confusion matrix, to the JSON");
  AddJobOptions(options, *run);
  return [run, data, inputs, from_job, details] {
    data->inputs = ParseInputs(*inputs);
    const Weights weights = *from_job ? Weights::kCheckpointPath : Weights::kNewest;
    const Metrics metrics = Test(*run, *data, weights);
    std::string json = ToJson(metrics);
    if (*details) json.insert(json.size() - 1, R"(,"details":)" + metrics.details);
    std::puts(json.c_str());
    return 0;
  };
}

const Registration<Command> kCommand({"test"},
                                     {"Evaluate a trained model on its test phase, or on a file",
                                      "lionet test lenet.conf", Define});

}  // namespace
}  // namespace lionet
