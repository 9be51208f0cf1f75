// lionet export
#include "formats/export.h"

#include <memory>

#include "cli/command.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<ExportOptions>();
  RunOptions& run = given->run;
  options.RequiredText("JOB", run.job, "The job file that trained the model");
  options.RequiredText("--output", given->output, "A .onnx file, or .safetensors for the weights");
  options.Text("--layer", given->layer, "End with this layer's features, in place of the answer");
  options.Text("--checkpoint", run.checkpoint, "The weights (default: the workspace's newest)");
  options.Text("--workspace", run.workspace, "The folder that holds the checkpoints");
  options.Repeated("--set", run.set, "Job text to merge over the file, as in training");
  options.Repeated("--plugin", run.plugins, "A shared library of your own layers or readers");
  return [given] {
    Export(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"export"}, {"Write a trained model as ONNX, or its weights as safetensors",
                 "lionet export lenet.conf --output lenet.onnx", Define});

}  // namespace
}  // namespace lionet
