// Running a job from a program, as the `lionet` command does:
//
//   lionet::RunOptions options{.job = "lenet.conf", .workers = 2};
//   lionet::Train(options);
//
// The calling process is the driver. Progress goes to standard error. A failure throws an Error.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lionet/error.h"

namespace lionet {

struct Metrics {
  std::string phase;  // "train", "val" or "test"
  int64_t step = 0;
  int64_t samples = 0;
  std::map<std::string, double> values;  // "loss", "accuracy", ...
  // From Test: a JSON object with the figures of each class or target, and the confusion matrix.
  std::string details{};
};

// Each member is the command-line option of the same name.
struct RunOptions {
  std::string job{};
  std::vector<std::string> set{};
  std::vector<std::string> plugins{};
  std::optional<std::string> workspace{};
  std::optional<int> steps{};
  std::optional<int> batch{};
  std::optional<int> micro_batch{};

  std::optional<std::string> device{};
  std::optional<std::string> precision{};
  std::optional<int> workers{};
  std::optional<int> servers{};
  std::optional<int> threads{};

  std::optional<std::string> hostfile{};
  std::optional<std::string> launcher{};
  std::optional<int> join{};

  bool resume = false;
  bool overwrite = false;
  std::optional<std::string> checkpoint{};

  // The `lionet` program that workers and servers run; by default the one installed with the
  // library.
  std::optional<std::string> program{};

  // Train calls it with each report, on the caller's thread, and again if a recovery replays the
  // step. Training does not wait for a slow call. An exception, or raising SIGTERM, stops the job
  // with a checkpoint; Train then throws that exception.
  std::function<void(const Metrics&)> on_metrics{};
};

struct TrainResult {
  int64_t step = 0;  // How many updates the last checkpoint holds.
  std::string checkpoint;
  // If the job has a test phase, and ran to its end. Under `keep_best` it is of the best weights.
  std::optional<Metrics> test;
  int signal = 0;              // The one that stopped the job early, if any.
  bool stopped_early = false;  // Whether `early_stopping` ended it.
};

// While these run, they handle SIGINT, SIGTERM and SIGHUP, and those of SIGQUIT, SIGUSR1, SIGUSR2,
// SIGXCPU and SIGALRM that would kill the program. Except in mid-training, one throws Interrupted.
TrainResult Train(const RunOptions& options);

enum class Weights {
  // `options.checkpoint`, else the workspace's best under `keep_best` or its newest, else
  // `checkpoint_path`.
  kNewest,
  kCheckpointPath  // The job's `checkpoint_path`, as SINGA's -test does.
};
// `options.job` may also be a workspace or a checkpoint.
Metrics Test(const RunOptions& options, Weights weights = Weights::kNewest);

// Labelled data to score whole, in place of the job's own test.
struct TestData {
  // Paths by the input layers' names. One under "" is for all that have none.
  std::map<std::string, std::string> inputs{};
  std::optional<std::string> labels{};  // For a .npy or an IDX file.
};
Metrics Test(const RunOptions& options, const TestData& data, Weights weights = Weights::kNewest);

class Interrupted : public Error {
 public:
  explicit Interrupted(int signal) : Error(Kind::kRunFailed, "stopped"), signal_(signal) {}

  int signal() const { return signal_; }

 private:
  int signal_;
};

// One line of JSON, as in metrics.jsonl.
std::string ToJson(const Metrics& metrics);

}  // namespace lionet
