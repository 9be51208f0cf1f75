// Whatever befalls its processes and messages, a job ends, and writes the bits of an undisturbed
// run. $LIONET_SCHEDULES is the number of schedules for each job, and $LIONET_SEED the first seed.
#include "simulation/simulation.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "launch/console.h"
#include "runtime/backend.h"
#include "store/checkpoint.h"
#include "store/workspace.h"
#include "support/files.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using Kind = Fault::Kind;

constexpr int64_t kSchedules = 125;

// Five uneven micro-batches make the order of a sum matter.
constexpr const char* kJob = R"(
    name: "tiny" train_steps: 6 disp_freq: 2 checkpoint_freq: 4 checkpoint_seconds: 0.01
    test_freq: 5
    updater { type: kSGD momentum: 0.9 learning_rate { type: kFixed base_lr: 0.1 } UPDATER }
    cluster { batch_shards: 5 recovery { max_restarts: 100 freeze_seconds: 0.5 wait_seconds: 3 }
              CLUSTER }
    neuralnet {
      layer { name: "data" type: kInput include: kTrain
              store_conf { path: "train.csv" shape: 3 batchsize: 12 shuffle: true } }
      layer { name: "data" type: kInput include: kTest
              store_conf { path: "test.csv" shape: 3 batchsize: 3 } }
      layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 6 } HIDDEN }
      layer { name: "middle" type: MIDDLE }
      layer { name: "scores" type: kInnerProduct innerproduct_conf { num_output: 2 } }
      layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
      OUTPUT
    }
)";

// With these, the third validation in a row that falls short of `min_delta` is that of step 6.
constexpr const char* kEarlyStopping = R"(
    train_steps: 20 validate_freq: 2 test_freq: 0 early_stopping { patience: 3 min_delta: 100 }
    neuralnet { layer { name: "data" type: kInput include: kVal
                        store_conf { path: "val.csv" shape: 3 batchsize: 3 } } }
)";

struct Case {
  std::string name;
  int workers = 1;
  int servers = 0;
  std::string middle = "kTanh";
  std::string hidden{};   // More fields of that layer.
  std::string updater{};  // More fields of that.
  std::string cluster{};  // Likewise.
  bool writes_rows = false;
  // Otherwise the undisturbed run has one worker, and each resume has any number of them.
  bool keeps_workers = false;
  bool stops_early = false;
};

void PrintTo(const Case& job, std::ostream* stream) { *stream << job.name; }

std::string Records(int count, uint64_t seed) {
  Dice dice(seed);
  std::string text;
  for (int record = 0; record < count; ++record) {
    text += std::to_string(record % 2);
    for (int column = 0; column < 3; ++column) text += fmt::format(",{:.3f}", dice.UpTo(2));
    text += '\n';
  }
  return text;
}

std::optional<int64_t> NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? std::nullopt : std::optional<int64_t>(std::stoll(text));
}

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// What `run` prints on standard error.
std::string Printed(const fs::path& file, const std::function<void()>& run) {
  const int before = dup(STDERR_FILENO);
  const int capture = open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
  dup2(capture, STDERR_FILENO);
  close(capture);
  run();
  FlushConsole();
  dup2(before, STDERR_FILENO);
  close(before);
  return FileContents(file);
}

// One schedule's course, through as many resumes as it takes.
struct Course {
  std::optional<std::string> error;
  std::string printed;
  std::vector<Fault> struck;
  std::map<std::string, int64_t, std::less<>> passes;
  Network::Counts traffic;
  int resumes = 0;
  int64_t survivals = 0;

  bool Had(Kind kind) const { return std::ranges::count(struck, kind, &Fault::kind) > 0; }
  bool LostMessages() const { return Had(Kind::kLoss) || Had(Kind::kBreak); }
};

// Whether the job is meant to end in that way, to be resumed. A process's error is not retried
// before the first step, nor once the processes have been told to exit, not even a link's.
bool IsExcused(const DriverEnding& ending, const Course& course) {
  if (!ending.error) return true;
  if (*ending.error == "stopped") return ending.was_terminated;
  if (ending.error->starts_with("at the end")) return course.LostMessages();
  return !ending.had_assembled && ending.error->ends_with(" broke");
}

// What a run has left on disk.
struct Results {
  std::map<int64_t, std::map<std::string, std::string>> checkpoints;  // Each tensor's bytes.
  std::vector<std::pair<std::string, int64_t>> reports;               // Phases and steps, sorted.
  std::string last_test;
  std::string rows;
};

class Simulated : public testing::TestWithParam<Case> {
 protected:
  Simulated() {
    const Case& job = GetParam();
    std::string text = kJob;
    const std::string output = fmt::format(
        R"(layer {{ type: kCSVOutput srclayers: "scores" include: kTrain store_conf {{ path: "{}" }} }})",
        (run_ / "rows.csv").string());
    for (const auto& [mark, value] :
         std::map<std::string, std::string>{{"UPDATER", job.updater},
                                            {"CLUSTER", job.cluster},
                                            {"HIDDEN", job.hidden},
                                            {"MIDDLE", job.middle},
                                            {"OUTPUT", job.writes_rows ? output : ""}}) {
      text.replace(text.find(mark), mark.size(), value);
    }
    folder_.Write("train.csv", Records(20, 1));
    folder_.Write("test.csv", Records(6, 2));
    folder_.Write("val.csv", Records(7, 3));
    options_ = {.job = folder_.Write("job.conf", text),
                .workspace = run_ / "workspace",
                .device = "cpu",
                .workers = job.workers,
                .servers = job.servers,
                .threads = 1,
                .launcher = "local"};
    if (job.stops_early) options_.set = {kEarlyStopping};
  }

  Course Run(uint64_t seed, std::vector<Fault> faults, RunOptions options,
             bool hosts_apart = false) const {
    fs::remove_all(run_);
    fs::create_directories(run_);
    Simulation simulation(seed, std::move(faults), run_, hosts_apart);
    Course course;
    course.printed = Printed(folder_ / "printed", [&] {
      for (Dice dice(seed);; ++course.resumes) {
        const DriverEnding ending = simulation.Train(options);
        if (ending.result && ending.result->signal == 0) return;
        course.struck = simulation.struck();
        if (!IsExcused(ending, course) || course.resumes == std::ssize(course.struck)) {
          course.error = ending.error.value_or("it has ended more often than faults have struck");
          return;
        }
        options.resume = true;
        if (!GetParam().keeps_workers && dice.OneIn(2)) options.workers = 1 + dice.Below(4);
      }
    });
    course.struck = simulation.struck();
    course.passes = simulation.passes();
    course.traffic = simulation.traffic();
    course.survivals = simulation.survivals();
    return course;
  }

  Results ReadResults() const {
    const fs::path workspace = run_ / "workspace";
    Results results;
    for (const int64_t step : CheckpointSteps(workspace)) {
      for (const auto& [name, tensor] : ReadCheckpoint(CheckpointPath(workspace, step)).tensors) {
        results.checkpoints[step][name].assign(reinterpret_cast<const char*>(tensor.values.data()),
                                               tensor.values.size() * sizeof(float));
      }
    }
    std::ifstream metrics(workspace / "metrics.jsonl");
    for (std::string text; std::getline(metrics, text);) {
      const MetricsLine line = ParseMetricsLine(text).value();
      results.reports.emplace_back(line.phase, line.step);
      if (line.phase == "test") results.last_test = text;
    }
    std::ranges::sort(results.reports);
    if (IsThere(run_ / "rows.csv")) results.rows = FileContents(run_ / "rows.csv");
    return results;
  }

  // It has a checkpoint of every step.
  Results Undisturbed() const {
    RunOptions options = options_;
    options.set.emplace_back("checkpoint_freq: 1");
    if (!GetParam().keeps_workers) {
      options.workers = 1;
      options.servers = 0;
    }
    const Course course = Run(0, {}, options);
    EXPECT_EQ(course.error, std::nullopt) << course.printed;
    return ReadResults();
  }

  // A disk's fsync would take most of the time.
  ScopedVariable in_memory_{"TMPDIR", access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp"};
  TempDir folder_;
  ScopedVariable job_list_{"XDG_STATE_HOME", folder_ / "state"};
  fs::path run_ = folder_ / "run";
  RunOptions options_;
};

// Up to three faults anywhere in the job, each perhaps with more in the recovery from it. The first
// of every other seed is a kill, and those take the places in turn. `calm` had no fault.
std::vector<Fault> DrawFaults(uint64_t seed, const Course& calm) {
  Dice dice(~seed);
  std::vector<std::string> places;
  places.reserve(calm.passes.size());
  for (const auto& entry : calm.passes) places.push_back(entry.first);
  const std::vector<std::string> in_recovery = {"halt", "halt",  "start",  "ready",
                                                "load", "begin", "save",   "write",
                                                "send", "send",  "receive"};
  std::vector<Fault> faults;
  for (int64_t left = 1 + dice.Below(3); left > 0; --left) {
    for (bool follows = false; !follows || dice.OneIn(2); follows = true) {
      const std::vector<std::string>& choices = follows ? in_recovery : places;
      Fault fault{dice.OneIn(4) ? Kind::kKill : static_cast<Kind>(dice.Below(Fault::kKinds)),
                  choices[dice.Below(std::ssize(choices))], 0, follows};
      if (faults.empty() && seed % 2 == 0) fault = {Kind::kKill, places[seed / 2 % places.size()]};
      if (fault.kind >= Kind::kDelay) fault.place = "send";
      const bool is_frequent = fault.place == "send" || fault.place == "receive";
      fault.passes = dice.Below(!follows ? calm.passes.at(fault.place) : is_frequent ? 40 : 2);
      faults.push_back(fault);
    }
  }
  return faults;
}

// A recovery would hide a deadlock, or a process's own error. So each must have a fault behind it.
void ExpectOnlyCausedRecoveries(const Course& course) {
  const bool lost = course.LostMessages();
  std::istringstream lines(course.printed);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("Recovering")) continue;
    const auto says = [&](const char* words) { return line.find(words) != std::string::npos; };
    EXPECT_TRUE(says("was killed") || says("was sent SIGTERM") ||
                (says("`wait_seconds`") && (lost || course.Had(Kind::kHang))) ||
                (says("exited with status 1") && lost) ||
                (says("the link") && (lost || course.traffic.failed_links > 0)))
        << line;
  }
}

TEST_P(Simulated, EveryScheduleEndsWithTheSameBits) {
  const Results expected = Undisturbed();
  ASSERT_EQ(expected.checkpoints.size(), 7);
  ASSERT_NE(expected.checkpoints.at(5), expected.checkpoints.at(6));
  // An early stop tests the best weights, which must then be loaded.
  ASSERT_EQ(ParseMetricsLine(expected.last_test).value().step < 6, GetParam().stops_early);
  const Course calm = Run(0, {}, options_);
  ASSERT_EQ(calm.error, std::nullopt) << calm.printed;

  const int64_t first_seed = NumberIn("LIONET_SEED").value_or(0);
  const int64_t schedules = NumberIn("LIONET_SCHEDULES").value_or(kSchedules);
  std::set<std::string> killed_at;
  std::map<std::string, int64_t> counts;
  int64_t survivals = 0;
  for (int64_t seed = first_seed; seed < first_seed + schedules; ++seed) {
    const Course course = Run(seed, DrawFaults(seed, calm), options_);
    EXPECT_EQ(course.error, std::nullopt);
    ExpectOnlyCausedRecoveries(course);
    const Results results = ReadResults();
    for (const int64_t step : {0, 4, 6}) {
      EXPECT_TRUE(results.checkpoints.contains(step)) << "no checkpoint of step " << step;
    }
    for (const auto& [step, tensors] : results.checkpoints) {
      EXPECT_TRUE(tensors == expected.checkpoints.at(step)) << "other bits at step " << step;
    }
    // A report may be lost with its sender, but none comes twice. A stop adds one of its own.
    EXPECT_TRUE(course.resumes > 0 || course.Had(Kind::kResize) ||
                std::ranges::includes(expected.reports, results.reports))
        << testing::PrintToString(results.reports);
    EXPECT_EQ(results.last_test, expected.last_test);
    EXPECT_TRUE(results.rows == expected.rows) << "other rows in the output layer's file";
    ASSERT_FALSE(HasFailure()) << "To repeat it: LIONET_SEED=" << seed << " LIONET_SCHEDULES=1\n"
                               << course.printed;

    for (const Fault& fault : course.struck) {
      ++counts[Name(fault.kind)];
      if (fault.kind == Kind::kKill) killed_at.insert(fault.place);
    }
    counts["stale"] += course.traffic.stale;
    counts["resume"] += course.resumes;
    survivals += course.survivals;
  }
  for (const auto& [name, count] : counts) RecordProperty(name, std::to_string(count));
  if (schedules < kSchedules) return;

  for (const auto& entry : calm.passes) EXPECT_THAT(killed_at, testing::Contains(entry.first));
  EXPECT_THAT(killed_at,
              testing::IsSupersetOf({"start", "ready", "load", "begin", "step", "evaluate", "save",
                                     "write", "rename", "halt", "exit"}));
  // Only a job with several buckets pushes one in mid-step.
  if (GetParam().workers > 1 && GetParam().servers != 1 && !GetParam().keeps_workers) {
    EXPECT_THAT(killed_at, testing::IsSupersetOf({"push", "update"}));
  }
  EXPECT_EQ(survivals > 0, !GetParam().keeps_workers);
  EXPECT_EQ(counts.size(), Fault::kKinds + 2);
  EXPECT_THAT(counts, testing::Each(testing::Pair(testing::_, testing::Gt(0))));
}

TEST_P(Simulated, ASeedRepeatsExactly) {
  const Course calm = Run(0, {}, options_);
  std::set<uint64_t> digests;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const auto digest = [&] { return Run(seed, DrawFaults(seed, calm), options_).traffic.digest; };
    const uint64_t first = digest();
    EXPECT_EQ(digest(), first) << "seed " << seed;
    digests.insert(first);
  }
  EXPECT_EQ(digests.size(), 4);
}

INSTANTIATE_TEST_SUITE_P(
    Jobs, Simulated,
    testing::Values(
        Case{.name = "OneWorker", .middle = "kDropout", .writes_rows = true},
        Case{.name = "HostedServers", .workers = 3},
        Case{.name = "SeparateServers", .workers = 3, .servers = 2},
        Case{.name = "OutputRows", .workers = 2, .servers = 1, .writes_rows = true},
        Case{.name = "Clipping", .workers = 2, .servers = 2, .updater = "clip_norm: 0.05"},
        Case{.name = "BatchNorm", .workers = 2, .middle = "kBatchNorm"},
        Case{.name = "FrozenLayer", .workers = 2, .servers = 1, .hidden = "frozen: true"},
        Case{.name = "EarlyStopping", .workers = 2, .servers = 2, .stops_early = true},
        Case{.name = "Sharded",
             .workers = 3,
             .middle = "kBatchNorm",
             .updater = "moving_average { decay: 0.5 }",
             .cluster = "shard_parameters: true"},
        Case{.name = "ShardedFrozenLayer",
             .workers = 2,
             .hidden = "frozen: true",
             .updater = "clip_norm: 0.05",
             .cluster = "shard_parameters: true"},
        Case{.name = "FeatureSplit",
             .workers = 2,
             .hidden = "partition_dim: 1",
             .keeps_workers = true}),
    testing::PrintToStringParamName());

// Each worker has a host of its own. $LIONET_WIDTH widens the net: at 10923 it has a bucket for
// every server, as any large net has.
class Crowd : public Simulated {};

TEST_P(Crowd, AThousandWorkersSendTwoMessagesForEachBucket) {
  constexpr int64_t kSteps = 2;
  const int64_t workers = GetParam().workers;
  RunOptions options = options_;
  options.steps = kSteps;
  options.batch = workers;
  options.set = {fmt::format(
      R"(checkpoint_seconds: 0 test_freq: 0
         cluster {{ batch_shards: {} recovery {{ wait_seconds: 300 }} }}
         neuralnet {{ layer {{ name: "hidden" innerproduct_conf {{ num_output: {} }} }} }})",
      workers, NumberIn("LIONET_WIDTH").value_or(6))};
  const Course crowd = Run(0, {}, options, true);
  ASSERT_EQ(crowd.error, std::nullopt) << crowd.printed;
  const Results results = ReadResults();
  options.workers = 1;
  ASSERT_EQ(Run(0, {}, options).error, std::nullopt);
  EXPECT_TRUE(results.checkpoints.at(kSteps) == ReadResults().checkpoints.at(kSteps));

  int64_t model_bytes = 0;
  for (const auto& [name, bytes] : results.checkpoints.at(kSteps)) {
    if (!name.starts_with("state/")) model_bytes += RoundUp(bytes.size(), kAlignment);
  }
  const Network::Counts& counts = crowd.traffic;
  EXPECT_EQ(counts.step_messages / kSteps, 2 * (workers - 1) * std::ssize(counts.buckets));
  EXPECT_EQ(counts.step_tensor_bytes / kSteps, 2 * (workers - 1) * model_bytes);
  fmt::print(
      "{} buckets of {} bytes in all; a step has {} messages, {} bytes of tensors and {} of "
      "headers\n",
      counts.buckets.size(), model_bytes, counts.step_messages / kSteps,
      counts.step_tensor_bytes / kSteps, counts.step_header_bytes / kSteps);
}

INSTANTIATE_TEST_SUITE_P(Jobs, Crowd, testing::Values(Case{.name = "AllReduce", .workers = 1024}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lionet
