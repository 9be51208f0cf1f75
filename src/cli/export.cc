// lionet export
#include "formats/export.h"

#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<ExportOptions>();
  options.RequiredText("--output", given->output, "A .onnx file, or .safetensors for the weights");
  options.Text("--layer", given->layer, "End with this layer's features, in place of the answer");
  AddModelOptions(options, given->run);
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
