// lionet import
#include "formats/import.h"

#include <filesystem>
#include <memory>

#include "base/fail.h"
#include "cli/command.h"
#include "formats/huggingface/import.h"
#include "formats/onnx/import.h"
#include "store/file.h"
#include "store/onnx_file.h"

namespace lionet {
namespace {

// The options of both kinds of model.
struct Given : ImportOptions {
  DataOptions Data() const {
    return {all_data, test_data, labels, test_labels, label_column, text_columns, encoding};
  }

  std::vector<std::string> all_data;
  std::optional<std::string> label_column;
  std::vector<std::string> text_columns;
  std::optional<std::string> encoding;
  std::optional<std::string> adapter;
  std::optional<int> lora;
};

void ImportFolder(const Given& given) {
  if (given.solver || given.weights || given.mean || given.shape || given.bgr) {
    throw BadInput(
        "{} is a folder, and --solver, --weights, --mean, --shape and --bgr are for Caffe's files",
        *given.net);
  }
  huggingface::Import(
      {given.Data(), *given.net, given.adapter, given.lora, given.output, given.overwrite});
}

void ImportGraph(const Given& given) {
  if (given.solver || given.weights || given.mean || given.bgr || given.lora || given.adapter) {
    throw BadInput("--solver, --weights, --mean, --bgr, --lora and --adapter are not for ONNX");
  }
  ImportOnnx({given.Data(), *given.net,
              given.shape ? std::optional(ParseShape(*given.shape)) : std::nullopt, given.output,
              given.overwrite});
}

void ImportFiles(Given given) {
  if (given.net && !IsThere(*given.net) && !given.net->ends_with("txt")) {
    throw BadInput(
        "cannot read {}: there is no such file or folder. For a model of Hugging Face's "
        "hub, first run: hf download NAME --local-dir FOLDER",
        *given.net);
  }
  if (given.lora || given.adapter || given.all_data.size() > 1 || given.label_column ||
      !given.text_columns.empty()) {
    throw BadInput("--lora, --adapter, columns and a second --data are not for Caffe's files");
  }
  if (!given.all_data.empty()) given.data = given.all_data[0];
  ImportCaffe(given);
}

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<Given>();
  options.Text("MODEL", given->net,
               "A Hugging Face or timm folder, an .onnx file, or Caffe's .prototxt (default: the "
               "one that --solver names)");
  options.RequiredText("--output", given->output,
                       "The job file; Caffe's weights and mean go beside it");
  options.Repeated("--data", given->all_data,
                   "Training data that Lionet reads; a language model takes several");
  options.Text("--test-data", given->test_data, "Likewise for tests");
  options.Text("--label-column", given->label_column, "The column of a table that has the classes");
  options.Repeated("--text-column", given->text_columns,
                   "The column that has the texts (default: text); twice for pairs");
  options.Text("--encoding", given->encoding,
               "Of a table or texts, such as windows-1252 (default: UTF-8)");
  options.Integer("--lora", given->lora, 1, 4096,
                  "Freeze the model, and train adapters of this rank");
  options.Text("--adapter", given->adapter, "PEFT's folder of an adapter for the model");
  options.Text("--solver", given->solver, "Caffe's solver, a .prototxt");
  options.Text("--weights", given->weights, "A .caffemodel");
  options.Text("--mean", given->mean, "A .binaryproto (default: the net's mean_file)");
  options.Text("--labels", given->labels,
               "The data's labels or targets, if they are a file of their own");
  options.Text("--test-labels", given->test_labels, "Likewise for tests");
  options.Text("--shape", given->shape,
               "Of a sample, as 1x28x28 (default: as the other files say)");
  options.Flag("--bgr", given->bgr, "The net takes BGR images: have the job convert them from RGB");
  options.Flag("--overwrite", given->overwrite, "Replace the files of an earlier import");
  return [given] {
    std::error_code absent;
    const bool is_folder = given->net && std::filesystem::is_directory(*given->net, absent);
    if (is_folder) {
      ImportFolder(*given);
    } else if (given->net && IsOnnxFile(*given->net)) {
      ImportGraph(*given);
    } else {
      ImportFiles(*given);
    }
    return 0;
  };
}

const Registration<Command> kCommand(
    {"import"},
    {"Turn a published model, or Caffe's files, into a job",
     "lionet import SmolLM2-135M-Instruct --data chats.jsonl --lora 16 --output chat.conf",
     Define});

}  // namespace
}  // namespace lionet
