// lionet export
#include "formats/export.h"

#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<ExportOptions>();
  options.RequiredText("--output", given->output,
                       "A .onnx file, .safetensors for the weights, or a new folder");
  options.Text("--format", given->format,
               "Of a folder: huggingface for the model, or peft for its adapters");
  options.Text("--layer", given->layer, "End with this layer's features, in place of the answer");
  AddModelOptions(options, given->run);
  return [given] {
    Export(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"export"}, {"Write a trained model as ONNX, safetensors or a Hugging Face folder",
                 "lionet export lenet.conf --output lenet.onnx", Define});

}  // namespace
}  // namespace lionet
