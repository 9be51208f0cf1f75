// lionet check
#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "base/text.h"
#include "cli/command.h"
#include "cli/job_options.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "driver/load_job.h"
#include "driver/weights.h"
#include "formats/dot.h"
#include "graph/passes.h"
#include "job/phases.h"
#include "predict/question.h"
#include "rules/rules.h"
#include "train/exchange/tree_sum.h"
#include "train/worker/batches.h"
#include "train/worker/fit.h"

namespace lionet {
namespace {

using FlopsByLayer = std::map<std::string, int64_t>;

void AddFlops(const Graph& graph, FlopsByLayer& flops) {
  for (const Node& node : graph.nodes) {
    if (const Op* op = node.As<Op>())
      flops[node.scope.layer] += Flops(*op, graph.Types(node.inputs));
  }
}

// Of one training step, forward and backward, over the workers of a group.
FlopsByLayer StepFlops(const TrainingPlan& plan) {
  FlopsByLayer flops;
  for (int worker = 0; worker < plan.active_per_group(); ++worker) {
    for (const Pass& pass : plan.Passes(kTrain, worker)) {
      AddFlops(Cut(Prune(pass.net->graph), pass.part), flops);
    }
  }
  return flops;
}

// Between processes: gradients, parameters, the values of a partitioned net, and server groups'
// changes, spread over the steps between their meetings.
uint64_t StepBytes(const TrainingPlan& plan) {
  const Topology& topology = plan.topology();
  const ClusterProto& cluster = plan.job().proto().cluster();
  const uint64_t wire = plan.Bfloat16Wire() ? sizeof(float) / 2 : sizeof(float);
  if (plan.all_reduces()) return 2 * (topology.workers - 1) * plan.table().BlockSize(0) * wire;
  uint64_t bytes = (topology.server_groups - 1) * plan.table().BlockSize(kServers) *
                   (wire + sizeof(float)) * topology.clients_per_server_group() /
                   (cluster.has_local_sgd() ? cluster.local_sgd().steps() : cluster.sync_freq());
  for (const int worker : plan.ActiveWorkers()) {
    const std::vector<Pass> passes = plan.Passes(kTrain, worker);
    const size_t gradients =
        Subtrees({passes[0].leaf, passes.back().leaf + 1}, plan.leaves()).size();
    for (const Bucket& bucket : plan.buckets()) {
      if (topology.ServerProcess(topology.ServerGroupOf(worker), bucket.server) == worker) continue;
      bytes += (gradients + 1) * bucket.floats.size() * wire;
    }
    const Graph graph = Cut(Prune(passes[0].net->graph), passes[0].part);
    for (const Node& node : graph.nodes) {
      if (node.As<node::Send>() != nullptr) bytes += graph.types[node.inputs[0]].bytes();
    }
  }
  return bytes;
}

// `unit` is what the arithmetic is of, as "a step".
void PrintLayers(const Net& net, const ParameterTable& table, FlopsByLayer flops,
                 const std::string& unit) {
  size_t name_width = 16;
  for (const LayerSummary& layer : net.layers) name_width = std::max(name_width, layer.name.size());
  constexpr std::string_view kRow = "{:<{}} {:<22} {:<18} {:>12} {:>14}\n";
  fmt::print(kRow, "layer", name_width, "type", "sample shape", "parameters", "MFLOP " + unit);
  int64_t total = 0;
  for (const LayerSummary& layer : net.layers) {
    const std::string steps = layer.steps > 1 ? fmt::format(", {} steps", layer.steps) : "";
    fmt::print(kRow, layer.name, name_width, layer.type, ToString(layer.shape) + steps,
               layer.parameters, fmt::format("{:.1f}", flops[layer.name] / 1e6));
    total += flops[layer.name];
  }
  fmt::print("\nparameters  {}\n", table.WeightCount());
  fmt::print("arithmetic  {:.3f} GFLOP {}, in products and convolutions\n", total / 1e9, unit);
}

void PrintTraining(const TrainingPlan& plan, Precision precision) {
  const MemoryNeed memory = WorkerMemory(plan, 0, std::numeric_limits<uint64_t>::max(), precision);
  PrintLayers(plan.AnyNet(kTrain), plan.table(), StepFlops(plan), "a step");
  fmt::print("batch       {}, in {}\n", plan.BatchSize(kTrain),
             Counted(plan.topology().batch_shards, "micro-batch"));
  fmt::print("memory      {} a worker: {} for parameters, {} for the batch\n",
             FormatBytes(memory.total()), FormatBytes(memory.parameter_bytes),
             FormatBytes(memory.batch_bytes));
  fmt::print("processes   a driver, {}\n", Describe(plan.topology()));
  fmt::print("traffic     {} a step\n", FormatBytes(StepBytes(plan)));
}

void CheckData(const TrainingPlan& plan) {
  for (const Phase phase : plan.phases()) {
    for (const NetInput& input : plan.AnyNet(phase).inputs) {
      const LayerProto& layer = *input.layer;
      // A job for benchmarks alone has no files.
      const bool pathless = IsTextInput(layer)
                                ? !layer.char_rnn_conf().has_path()
                                : layer.has_store_conf() && !layer.store_conf().has_path();
      fmt::print("{:<11} '{}': {}\n", Phase_Name(phase), layer.name(),
                 pathless ? "no path, so only `lionet bench` can run it"
                          : Counted(OpenInput(plan.job(), input, phase)->size(), "record"));
    }
  }
}

void CheckTraining(const Job& job, const RunOptions& run, bool dot) {
  const Topology topology = ChooseTopology(job, run, Task::kTrain);
  if (dot) {
    fmt::print("{}", DrawNet(TrainingPlan(job, {Task::kTrain, topology})));
    return;
  }
  PrintTraining(TrainingPlan(job, {Task::kTrain, topology}), ChoosePrecision(run));
  const TrainingPlan plan(job, {Task::kTrain, topology, FileStatistics(job)});
  CheckRules(plan);
  CheckData(plan);
  if (!job.proto().checkpoint_path().empty()) FreshState(plan);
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
  AddFlops(net.graph, flops);
  PrintLayers(net, table, flops, "a batch");
  fmt::print("batch       {}\n", PhaseBatchSize(job, phase));
  fmt::print("training    none, as the job has no `updater`\n");
  if (!job.proto().checkpoint_path().empty()) LoadTrained(job, std::nullopt, table);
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
