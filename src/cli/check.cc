// lionet check
#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "base/dtype.h"
#include "base/text.h"
#include "cli/check_memory.h"
#include "cli/command.h"
#include "cli/job_options.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "driver/load_job.h"
#include "driver/precision.h"
#include "driver/reports.h"
#include "driver/weights.h"
#include "formats/dot.h"
#include "job/phases.h"
#include "predict/question.h"
#include "rules/rules.h"
#include "train/exchange/exchange.h"
#include "train/worker/batches.h"

namespace lionet {
namespace {

// `count` blocks of `length` rows each, which differ only in the numbers in their names.
struct Repeat {
  size_t length = 1;
  size_t count = 1;
};

// The one that folds the most rows from the start of `kinds` on.
Repeat FindRepeat(std::span<const std::string> kinds) {
  constexpr size_t kLongestBlock = 200;
  constexpr size_t kFewestBlocks = 3;
  Repeat best;
  for (size_t length = 1; length <= std::min(kLongestBlock, kinds.size() / kFewestBlocks);
       ++length) {
    const auto differs = std::ranges::mismatch(kinds, kinds.subspan(length)).in1;
    const size_t count = 1 + (differs - kinds.begin()) / length;
    if (count >= kFewestBlocks && count * length > best.count * best.length) best = {length, count};
  }
  return best;
}

// `unit` is what the arithmetic is of, as "a step".
void PrintLayers(const Net& net, const ParameterTable& table, FlopsByLayer flops,
                 const std::string& unit) {
  size_t name_width = 16;
  constexpr std::string_view kFigures = "{:<22} {:<18} {:>12} {:>14}";
  std::vector<std::string> figures;
  std::vector<std::string> kinds;
  int64_t total = 0;
  for (const LayerSummary& layer : net.layers) {
    name_width = std::max(name_width, layer.name.size());
    const std::string steps = layer.steps > 1 ? fmt::format(", {} steps", layer.steps) : "";
    figures.push_back(fmt::format(kFigures, layer.type, ToString(layer.shape) + steps,
                                  layer.parameters,
                                  fmt::format("{:.1f}", flops[layer.name] / 1e6)));
    std::string name = layer.name;
    std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
    kinds.push_back(name + figures.back());
    total += flops[layer.name];
  }
  fmt::print("{:<{}} {}\n", "layer", name_width,
             fmt::format(kFigures, "type", "sample shape", "parameters", "MFLOP " + unit));
  for (size_t first = 0; first < kinds.size();) {
    const auto [length, count] = FindRepeat(std::span(kinds).subspan(first));
    for (size_t i = first; i < first + length; ++i) {
      fmt::print("{:<{}} {}\n", net.layers[i].name, name_width, figures[i]);
    }
    if (count > 1) {
      fmt::print("  ... the last {} {} more times, from {} to {}\n",
                 length > 1 ? Counted(length, "layer") : "layer", count - 1,
                 net.layers[first + length].name, net.layers[first + length * count - 1].name);
    }
    first += length * count;
  }
  fmt::print("\nparameters  {}\n", table.WeightCount());
  if (const int64_t trainable = TrainableCount(table); trainable > 0)
    fmt::print("trainable   {}\n", trainable);
  fmt::print("arithmetic  {:.3f} GFLOP {}, in products and convolutions\n", total / 1e9, unit);
}

void PrintTraining(const TrainingPlan& plan) {
  PrintLayers(plan.AnyNet(kTrain), plan.table(), StepFlops(plan), "a step");
  fmt::print("batch       {}, in {}\n", plan.BatchSize(kTrain),
             Counted(plan.topology().batch_shards, "micro-batch"));
  for (const DType type : kFrozenTypes) {
    int64_t count = 0;
    for (const Parameter& parameter : plan.table().parameters()) {
      if (parameter.frozen_type == type) count += ElementCount(parameter.spec.shape);
    }
    if (type == DType::kFloat32 || count == 0) continue;
    fmt::print("frozen      {} in {}, {}\n", count, InfoOf(type).name,
               FormatBytes(InfoOf(type).Bytes(count)));
  }
  fmt::print("processes   a driver, {}\n", Describe(plan.topology()));
  fmt::print("traffic     {} a step\n", FormatBytes(plan.exchange().StepBytes()));
}

// Checks and lists the data of every phase.
std::vector<std::shared_ptr<const Dataset>> OpenInputs(const TrainingPlan& plan) {
  std::vector<std::shared_ptr<const Dataset>> held;
  for (const Phase phase : plan.phases()) {
    for (const NetInput& input : plan.AnyNet(phase).inputs) {
      const LayerProto& layer = *input.layer;
      // A job for benchmarks alone has no files.
      const bool pathless = layer.has_store_conf() && !layer.store_conf().has_path();
      if (!pathless) held.push_back(OpenInput(plan.job(), input, phase));
      fmt::print("{:<11} '{}': {}\n", Phase_Name(phase), layer.name(),
                 pathless ? "no path, so only `lionet bench` can run it"
                          : Counted(held.back()->size(), "record"));
    }
  }
  return held;
}

void CheckTraining(const Job& job, const RunOptions& run, bool dot) {
  const Topology topology = ChooseTopology(job, run, Task::kTrain);
  if (dot) {
    fmt::print("{}", DrawNet(TrainingPlan(job, {Task::kTrain, topology})));
    return;
  }
  PrintTraining(TrainingPlan(job, {Task::kTrain, topology}));
  const TrainingPlan plan(job, {Task::kTrain, topology, FileStatistics(job)});
  CheckRules(plan);
  if (!job.proto().checkpoint_path().empty()) FreshState(plan);
  MeasuredMemory measured{.driver_peak_bytes = ResidentBytes("VmHWM")};
  malloc_trim(0);  // Or the data would fill freed memory, unseen.
  measured.program_bytes = ResidentBytes("VmRSS");
  const auto inputs = OpenInputs(plan);
  measured.data_bytes =
      std::max(ResidentBytes("VmRSS"), measured.program_bytes) - measured.program_bytes;
  PrintMemory(plan, ChoosePrecision(job, run).value_or(Precision::kFp32), measured);
}

// A job that is only to be used, such as a deployed net of Caffe's.
void CheckPredicting(const Job& job, const RunOptions& run, bool dot) {
  const Phase phase = PhaseToRun(job);
  ParameterTable table(0);
  const Net net = BuildPredictingNet(job, phase, table, dot ? nullptr : FileStatistics(job));
  if (dot) {
    fmt::print("{}", DrawNet(job, phase, net, table));
    return;
  }
  if (phase == kTest) {
    CheckRules(TrainingPlan(job, {Task::kTest, ChooseTopology(job, run, Task::kTest)}));
  }
  FlopsByLayer flops;
  AddFlops(net.graph, 0, flops);
  PrintLayers(net, table, flops, "a batch");
  fmt::print("batch       {}\n", PhaseBatchSize(job, phase));
  fmt::print("training    none, as the job has no `updater`\n");
  if (!job.proto().checkpoint_path().empty()) OpenTrained(job, std::nullopt, table);
}

std::function<int()> Define(Options& options) {
  const auto run = std::make_shared<RunOptions>();
  options.RequiredText("JOB", run->job, "The job file");
  const auto dot = std::make_shared<bool>();
  options.Flag("--dot", *dot, "Print only a drawing of the net, for Graphviz");
  AddJobOptions(options, *run);
  return [run, dot] {
    const Job job = LoadToTrain(*run).job;
    const bool trains = job.proto().has_updater() || job.proto().train_steps() > 0;
    trains ? CheckTraining(job, *run, *dot) : CheckPredicting(job, *run, *dot);
    return 0;
  };
}

const Registration<Command> kCommand({"check"},
                                     {"Validate a job and its data, and show its layers and costs",
                                      "lionet check lenet.conf --workers 4", Define});

}  // namespace
}  // namespace lionet
