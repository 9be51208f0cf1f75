// lionet import
#include "formats/import.h"

#include <memory>

#include "cli/command.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<ImportOptions>();
  options.Text("NET", given->net,
               "Caffe's net, a .prototxt (default: the one that --solver names)");
  options.RequiredText("--output", given->output, "The job file; weights and mean go beside it");
  options.Text("--solver", given->solver, "Caffe's solver, a .prototxt");
  options.Text("--weights", given->weights, "A .caffemodel");
  options.Text("--mean", given->mean, "A .binaryproto (default: the net's mean_file)");
  options.Text("--data", given->data,
               "Training data that Lionet reads, in place of Caffe's database");
  options.Text("--labels", given->labels, "Its labels or targets, if they are a file of their own");
  options.Text("--test-data", given->test_data, "Likewise for tests");
  options.Text("--test-labels", given->test_labels, "Their labels");
  options.Text("--shape", given->shape,
               "Of an image, as 1x28x28 (default: as the other files say)");
  options.Flag("--bgr", given->bgr, "The net takes BGR images: have the job convert them from RGB");
  options.Flag("--overwrite", given->overwrite, "Replace the files of an earlier import");
  return [given] {
    ImportCaffe(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"import"},
    {"Turn Caffe's net, solver and weights into a job and a checkpoint",
     "lionet import deploy.prototxt --weights net.caffemodel --bgr --output net.conf", Define});

}  // namespace
}  // namespace lionet
