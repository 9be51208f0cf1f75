// A job's running processes: the driver starts them, brings them together, watches them, and
// replaces those that fail.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/endpoint.h"
#include "launch/hosts.h"
#include "launch/stop_signals.h"
#include "lionet/run.h"
#include "runtime/backend.h"
#include "store/workspace.h"
#include "train/training_plan.h"

namespace lionet {

// A process or a host has failed, in a way that a new generation may mend.
class Disruption : public Error {
 public:
  Disruption(std::string culprit, const std::string& text, bool reported = false)
      : Error(Kind::kRunFailed, text), culprit_(std::move(culprit)), reported_(reported) {}

  // "worker 1", "host node3".
  const std::string& culprit() const { return culprit_; }
  // Whether it is the process's own error, and not its death.
  bool reported() const { return reported_; }

 private:
  std::string culprit_;
  bool reported_;
};

class Divergence : public Error {
 public:
  explicit Divergence(const wire::Divergence& news);

  const wire::Divergence& news() const { return news_; }

 private:
  wire::Divergence news_;
};

// How the driver starts its host's processes, and talks to all. A simulation brings its own.
struct Platform {
  std::unique_ptr<Spawner> spawner = std::make_unique<Children>();
  OpenTransport open_transport = OpenZmqTransport;
};

// Any call that waits may throw either of those, or a process's bad input. A wait in which nothing
// is heard for the job's `wait_seconds` is a Disruption. Destroying it ends every process.
class Cluster {
 public:
  static constexpr int kPollMilliseconds = 20;

  // Returns when the hosts have answered. Workers keep `saved_threads` where they have the cores.
  Cluster(const TrainingPlan& plan, RunOptions options,
          std::optional<int> saved_threads = std::nullopt, Platform platform = {});

  // Starts the processes that are missing. Returns when all have opened their device and data, have
  // compiled their programs, and know each other. A signal throws Interrupted.
  void Assemble();
  // Opens a new generation, which must then be assembled.
  void Halt();
  // After Halt: the steps whose state these hold whole. None unless all are alive.
  Range CommittedSteps(const std::vector<int>& holders);
  // For a job that is ending. Halts it, and returns the steps whose whole state its processes still
  // hold, with those that are to save it. From then on no wait is long.
  struct Holdings {
    Range steps;
    std::vector<int> holders;
  };
  Holdings HaltForGood();

  // How many workers suit the hosts that there are now; 0 if there is none for them.
  int FittingWorkers() const;
  // Whether hosts have come or gone, so that the processes must be dealt anew.
  bool NeedsAssignment() const;
  // Lets the leaving hosts go, and returns once there is a host for workers.
  void AwaitCapacity();
  // Seats the processes of this plan, which must then be assembled. Those that stay on their hosts
  // live on, with their devices open, but hold no state.
  void AssignHosts(const TrainingPlan& plan);

  const wire::Ready& ready(int process) const { return members_.at(process).ready.value(); }
  int threads(int process) const { return members_.at(process).threads; }
  // The different devices of the workers.
  std::vector<std::string> WorkerDevices() const;
  // Where it is left to the devices, tf32 if any of them has that.
  Precision WorkerPrecision() const;
  std::vector<ProcessRecord> Processes() const;
  // Called whenever a process has started.
  void OnStart(std::function<void()> action) { on_start_ = std::move(action); }

  void Send(int process, const wire::Header& header, const Frame& frame = Frame()) {
    endpoint_.value().Send(process, header, frame);
  }
  // Has all begin at `step`, from the state that they have loaded or else from the servers' own.
  // With a `log_dir`, each process starts its log there.
  void Begin(int64_t step, const std::filesystem::path& log_dir = {});

  // With a `log_dir`, as for Begin.
  void Order(const std::vector<int>& processes, wire::Order order,
             const std::filesystem::path& log_dir = {});
  std::vector<int> All() const;
  // Whether the process still has the snapshots that it took, and would write one.
  bool KeepsSnapshots(int process) const;
  int generation() const { return endpoint_.value().generation(); }

  // The next message, or nothing after that long.
  std::optional<Message> Poll(int milliseconds = kPollMilliseconds);
  // Gives the processes an order, and returns their answers by rank. Every other message
  // goes to `other`. A signal throws Interrupted.
  using Listener = std::function<void(const Message&)>;
  std::map<int, wire::Done> Run(const std::vector<int>& processes, const wire::Order& order,
                                const Listener& other = {});
  // The same for the active workers.
  std::map<int, wire::Done> Run(wire::Order::Kind kind, int64_t step);

  // Gives a living process up. `deed` follows its name in the Disruption's text.
  [[noreturn]] void Blame(int process, const std::string& deed);

  // Lets the processes end by themselves, and throws if one fails in doing so.
  void Exit();
  // For a job that has ended well, but whose processes cannot be asked.
  void Abandon() { hosts_.MarkSuccess(); }

 private:
  struct Member {
    bool running = false;  // From its start until it fails.
    bool begun = false;    // From Begin for as long as it may answer, also after it has failed.
    std::optional<wire::Address> address{};
    std::optional<Stopwatch> terminated{};
    int threads = 1;
    // Its answers in this generation.
    std::optional<wire::Committed> committed{};
    std::optional<wire::Ready> ready{};
  };

  void TakeSeats(const TrainingPlan& plan);
  void StartMissing();
  void ChooseThreads();
  wire::Setup SetupOf(int process) const;
  void CompareData(int process);
  Range CommonSteps(const std::vector<int>& holders);
  void AwaitAll(bool (*holds)(const Member&));

  void WatchHosts();
  std::optional<Message> Receive(int milliseconds = kPollMilliseconds);
  // False for a message that is the caller's to read.
  bool Absorb(const wire::Header& header);
  [[noreturn]] void OnError(int process, const Error& error);
  [[noreturn]] void OnStall();
  // The second is for a process that has died or cannot be reached.
  [[noreturn]] void Fail(int process, const std::string& text, bool reported = false);
  [[noreturn]] void Lose(int process, const std::string& text, bool reported = false);
  // "worker 1", with its host if the job has several.
  std::string Name(int process) const;
  const RecoveryProto& recovery() const { return plan_->job().proto().cluster().recovery(); }

  const TrainingPlan* plan_;
  RunOptions options_;
  std::optional<int> saved_threads_;
  OpenTransport open_transport_;
  StopSignals signals_;
  Hosts hosts_;
  std::optional<Endpoint> endpoint_;
  wire::Address address_;
  std::vector<Member> members_;
  std::set<int> newcomers_;  // Hosts that have joined in training, and not yet proved fit.
  std::map<int, std::pair<uint64_t, std::string>> data_;  // By phase: a fingerprint, and whose.
  std::function<void()> on_start_;
  AwakeWatch since_message_;
  bool ending_ = false;
};

wire::Order OrderOf(wire::Order::Kind kind, int64_t step = 0);

}  // namespace lionet
