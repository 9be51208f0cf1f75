// lionet import
#include "formats/import.h"

#include <filesystem>
#include <memory>

#include "base/fail.h"
#include "cli/command.h"
#include "formats/huggingface/import.h"
#include "store/file.h"

namespace lionet {
namespace {

// The options of both kinds of model.
struct Given : ImportOptions {
  std::vector<std::string> all_data;
  std::optional<std::string> adapter;
  std::optional<int> lora;
};

void ImportFolder(const Given& given) {
  if (given.solver || given.weights || given.mean || given.labels || given.test_labels ||
      given.shape || given.bgr) {
    throw BadInput(
        "{} is a folder, and --solver, --weights, --mean, --labels, --test-labels, --shape and "
        "--bgr are for Caffe's files",
        *given.net);
  }
  huggingface::Import({*given.net, given.adapter, given.all_data, given.test_data, given.lora,
                       given.output, given.overwrite});
}

void ImportFiles(Given given) {
  if (given.net && !IsThere(*given.net) && !given.net->ends_with("txt")) {
    throw BadInput(
        "cannot read {}: there is no such file or folder. For a model of Hugging Face's "
        "hub, first run: hf download NAME --local-dir FOLDER",
        *given.net);
  }
  if (given.lora || given.adapter || given.all_data.size() > 1) {
    throw BadInput("--lora, --adapter and a second --data are for a Hugging Face folder");
  }
  if (!given.all_data.empty()) given.data = given.all_data[0];
  ImportCaffe(given);
}

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<Given>();
  options.Text(
      "MODEL", given->net,
      "A Hugging Face folder, or Caffe's .prototxt (default: the one that --solver names)");
  options.RequiredText("--output", given->output,
                       "The job file; Caffe's weights and mean go beside it");
  options.Repeated("--data", given->all_data,
                   "Training data that Lionet reads; a language model takes several");
  options.Text("--test-data", given->test_data, "Likewise for tests");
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
               "Of an image, as 1x28x28 (default: as the other files say)");
  options.Flag("--bgr", given->bgr, "The net takes BGR images: have the job convert them from RGB");
  options.Flag("--overwrite", given->overwrite, "Replace the files of an earlier import");
  return [given] {
    std::error_code absent;
    const bool is_folder = given->net && std::filesystem::is_directory(*given->net, absent);
    is_folder ? ImportFolder(*given) : ImportFiles(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"import"},
    {"Turn a Hugging Face language model, or Caffe's files, into a job",
     "lionet import SmolLM2-135M-Instruct --data chats.jsonl --lora 16 --output chat.conf",
     Define});

}  // namespace
}  // namespace lionet
