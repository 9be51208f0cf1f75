// lionet bench
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/bench_blas.h"
#include "cli/command.h"
#include "cli/job_options.h"
#include "driver/cluster.h"
#include "driver/initial_state.h"
#include "driver/launch_options.h"
#include "driver/load_job.h"
#include "driver/precision.h"
#include "driver/reports.h"
#include "job/site.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

struct Arguments {
  RunOptions run;
  std::optional<std::string> job;
  std::optional<double> seconds;
  bool profile = false;
  bool blas = false;
};

void PrintProfile(const wire::Done& done, const std::string& device) {
  double total = 0;
  for (const wire::KernelTime& time : done.profile()) total += time.seconds();
  constexpr std::string_view kRow = "{:<16} {:<15} {:>9} {:>6} {:>9} {:>7}  {:<18} {}\n";
  fmt::print("Each kernel of worker 0, timed on its own, on {}\n", device);
  fmt::print(kRow, "layer", "op", "ms", "share", "GFLOP/s", "GB/s", "largest tensor",
             "implementation");
  for (const wire::KernelTime& time : done.profile()) {
    fmt::print(kRow, time.layer(), time.op(), fmt::format("{:.4f}", time.seconds() * 1e3),
               fmt::format("{:.1f}%", 100 * time.seconds() / total),
               time.flops() > 0 ? fmt::format("{:.0f}", time.flops() / time.seconds() / 1e9) : "",
               fmt::format("{:.0f}", time.bytes() / time.seconds() / 1e9),
               ToString(Shape(time.shape().begin(), time.shape().end())), time.implementation());
  }
  fmt::print("{} in {:.4f} ms\n", Counted(done.profile_size(), "kernel"), total * 1e3);
}

// As the peer is timed: a warm-up, a short run to size the rounds, then the median of five rounds.
void BenchJob(const Arguments& given) {
  const Stopwatch watch;
  const RunOptions& run = given.run;
  const Job job = LoadToBench(run);
  const TrainingPlan plan(job, {Task::kBench, ChooseTopology(job, run, Task::kBench)});
  Cluster cluster(plan, run);
  BeginFrom({}, plan, cluster);
  int64_t step = 0;
  uint64_t peak_bytes = 0;
  std::vector<wire::Traffic> traffic;  // Of the last round.
  const auto seconds_a_step = [&](int64_t steps) {
    double seconds = 0;
    traffic.clear();
    for (const auto& [worker, done] : cluster.Run(wire::Order::kTrain, step += steps)) {
      traffic.push_back(done.traffic());
      seconds = std::max(seconds, done.seconds());
      peak_bytes = std::max(peak_bytes, done.allocated_bytes());
    }
    return seconds / steps;
  };
  const double first_step = seconds_a_step(1);
  const double startup = watch.seconds();
  seconds_a_step(2);
  constexpr int kRounds = 5;
  const double round_seconds = given.seconds.value_or(3) / kRounds;
  const auto steps = std::max<int64_t>(1, round_seconds / seconds_a_step(2));
  std::vector<double> rounds(kRounds);
  for (double& round : rounds) round = seconds_a_step(steps);
  std::ranges::sort(rounds);
  const double median = rounds[kRounds / 2];

  const std::string device = Join(cluster.WorkerDevices(), " and ");
  const Precision precision = cluster.WorkerPrecision();
  if (given.profile) PrintProfile(cluster.Run(wire::Order::kProfile, 0).at(0), device);
  cluster.Exit();
  int64_t flops = 0;
  for (const auto& layer : StepFlops(plan)) flops += layer.second * plan.topology().worker_groups;
  const auto rounded = [](double value) { return std::round(value * 1e4) / 1e4; };
  const double samples_per_s = plan.BatchSize(kTrain) * plan.topology().worker_groups / median;
  nlohmann::ordered_json result = {{"ms_per_step", rounded(median * 1e3)},
                                   {"samples_per_s", rounded(samples_per_s)},
                                   {"batch", plan.BatchSize(kTrain)},
                                   {"params", plan.table().WeightCount()},
                                   {"trainable_params", TrainableCount(plan.table())},
                                   {"flops_per_step", flops},
                                   {"device", device},
                                   {"precision", PrecisionName(precision)},
                                   {"workers", plan.topology().workers},
                                   {"threads", cluster.threads(0)},
                                   {"peak_bytes", peak_bytes},
                                   {"ready_s", rounded(startup - first_step)},
                                   {"startup_s", rounded(startup)},
                                   {"compile_s", rounded(cluster.ready(0).compile_seconds())}};
  if (const int64_t tokens = TokensPerSample(plan); tokens > 0)
    result["tokens_per_s"] = rounded(samples_per_s * tokens);
  for (const auto& [name, value] : TrafficFigures(plan, traffic, steps))
    result[name] = rounded(value);
  fmt::print("{}\n", result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::function<int()> Define(Options& options) {
  const auto given = std::make_shared<Arguments>();
  options.Text("JOB", given->job, "The job file; its data files are not read");
  options.Flag("--profile", given->profile, "Also time each kernel, by layer");
  options.Flag("--blas", given->blas, "In place of a job: copy, axpy, dot, gemv and gemm rates");
  options.Number("--seconds", given->seconds, 0, 3600, "About how long to time (default: 3)");
  AddJobOptions(options, given->run);
  return [given] {
    RunOptions& run = given->run;
    if (given->blas == given->job.has_value()) throw BadInput("bench takes a JOB, or else --blas");
    if (given->blas) {
      const Precision precision = ChoosePrecision(run).value_or(Precision::kFp32);
      if (StoredType(precision) != DType::kFloat32) {
        throw BadInput("bench --blas times tensors of float32; to time {}, give it a JOB",
                       PrecisionName(precision));
      }
      BenchBlas(
          *OpenDevice(ChooseDevice(run.device.value_or("auto")).device,
                      {precision, false, WorkerThreads(run, 1), ReadSiteSettings().cache_folder}));
    } else {
      run.job = given->job.value_or("");
      BenchJob(*given);
    }
    return 0;
  };
}

const Registration<Command> kCommand({"bench"}, {"Time whole training steps on a random batch",
                                                 "lionet bench lenet.conf --profile", Define});

}  // namespace
}  // namespace lionet
