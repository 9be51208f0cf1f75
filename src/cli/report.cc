// lionet report
#include "report/report.h"

#include <filesystem>
#include <limits>
#include <memory>

#include "cli/command.h"
#include "cli/job_options.h"
#include "launch/launchers.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  constexpr int kMostWorst = 1000;
  const auto given = std::make_shared<ReportOptions>();
  const auto inputs = std::make_shared<std::vector<std::string>>();
  options.RequiredText("--output", given->output, "The page to write, whose name ends in .html");
  options.Repeated("--input", *inputs, "Labelled data to score, in place of the job's test");
  options.Text("--labels", given->data.labels, "The labels of a .npy or IDX --input");
  options.Integer("--worst", given->worst, 0, kMostWorst,
                  "The worst samples to show (default: 12)");
  options.Flag("--curves-only", given->curves_only,
               "Show only what the run recorded: read no data, and run no model");
  AddModelOptions(options, given->run);
  AddDeviceOptions(options, given->run);
  options.Integer("--workers", given->run.workers, 1, kMaxProcesses, "Worker processes");
  options.Integer("--micro-batch", given->run.micro_batch, 1, std::numeric_limits<int>::max(),
                  "The most samples at a time, in place of the job's");
  return [given, inputs] {
    given->run.program = std::filesystem::read_symlink("/proc/self/exe");
    given->data.inputs = ParseInputs(*inputs);
    WriteReport(*given);
    return 0;
  };
}

const Registration<Command> kCommand({"report"},
                                     {"Write one HTML page on a run: curves, figures and mistakes",
                                      "lionet report lenet.conf --output lenet.html", Define});

}  // namespace
}  // namespace lionet
