// lionet predict
#include "lionet/predict.h"

#include <csignal>
#include <limits>
#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  const auto given = std::make_shared<PredictOptions>();
  const auto inputs = std::make_shared<std::vector<std::string>>();
  options.Repeated(
      "--input", *inputs,
      "An image, a folder of them, a .csv, .npy or .npz; NAME=PATH for each of several",
      /*required=*/true);
  options.Text("--layer", given->layer, "Write this layer's features, in place of the answer");
  options.Text("--output", given->output,
               "A .csv or .npy file, or a folder for masks (default: CSV on standard output)");
  options.Integer("--top", given->top, 1, kAny, "The likeliest classes to list (default: 3)");
  options.Integer("--batch", given->run.batch, 1, kAny, "Samples at a time (default: the job's)");
  options.Integer("--micro-batch", given->run.micro_batch, 1, kAny,
                  "The most samples at a time, in place of the job's");
  AddModelOptions(options, given->run);
  AddDeviceOptions(options, given->run);
  return [given, inputs] {
    given->named_inputs = ParseInputs(*inputs);
    // A closed pipe, as after `| head`, ends it in silence, even where the parent ignores that.
    if (!given->output) std::signal(SIGPIPE, SIG_DFL);
    Predict(*given);
    return 0;
  };
}

const Registration<Command> kCommand(
    {"predict"}, {"Write a trained model's answers, or features, for new data",
                  "lionet predict photos.conf --input new/ --output classes.csv", Define});

}  // namespace
}  // namespace lionet
