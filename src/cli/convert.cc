// lionet convert
#include "formats/convert.h"

#include <memory>

#include "cli/command.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<ConvertOptions>();
  options.RequiredText("INPUT", given->input, "A data file, or a job whose input to convert");
  options.Text("--output", given->output, "The kvfile to write");
  options.Text("--mean", given->mean, "Write each element's mean, for mean_file");
  options.Text("--std", given->deviation, "Write each element's deviation, for std_file");
  options.Text("--phase", given->phase, "Of a job: train (the default), val or test");
  options.Text("--layer", given->layer, "Of a job: the input layer, if the phase has several");
  options.Text("--labels", given->labels, "Of an IDX or .npy file: the file of its labels");
  options.Text("--backend", given->backend,
               "Of a file: images, textfile, npy, idx, cifar10 or kvfile");
  options.Text("--store", given->store, "Of a file: more of store_conf, as 'has_label: false'");
  options.Repeated("--plugin", given->plugins, "A shared library of your own readers");
  return [given] {
    Convert(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"convert"},
    {"Write a data set as a SINGA kvfile, with its mean file",
     "lionet convert cifar-10-batches-bin --output train.bin --mean mean.bin", Define});

}  // namespace
}  // namespace lionet
