// Follows a job from its start to its last test, through any failures, and writes the workspace.
//
// Recovery is one mechanism. The supervisor halts the job, which opens a new generation, and has
// all processes begin again from the newest whole state: the servers' own if all of them are alive,
// else the newest checkpoint. Starting, resuming, replacing a process and changing the
// number of workers all take that way.
//
// Ending early is one mechanism too. Whatever the cause, the supervisor halts the job, and has the
// newest state that is still whole written.
#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <optional>

#include "driver/checkpointer.h"
#include "driver/cluster.h"
#include "driver/dashboard.h"
#include "driver/early_stopping.h"
#include "driver/metrics_callback.h"
#include "driver/output_files.h"
#include "driver/reports.h"
#include "driver/restarts.h"
#include "launch/job_list.h"
#include "train/exchange/exchange.h"

namespace lionet {

// As in lionet/run.h, on any platform.
TrainResult Train(const RunOptions& options, Platform platform);

class Supervisor {
 public:
  Supervisor(std::shared_ptr<const TrainingPlan> plan, const RunOptions& options,
             Workspace& workspace, std::optional<int> saved_threads, Platform platform);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  // Returns when every process is ready. The model may have another topology by then.
  void Assemble();
  const TrainingPlan& plan() const { return *plan_; }
  const Cluster& cluster() const { return cluster_; }

  // `resumed` is what the checkpoint of the first state records, if it is from one.
  TrainResult Train(JobState first, RunFacts facts, const std::optional<Metadata>& resumed);

 private:
  // How long the last checkpoint waits for room on a full disk.
  static constexpr double kLastWriteSeconds = 60;

  // Counts the failure, and throws if it is one too many.
  void CountFailure(const Disruption& disruption);
  void AssignHosts();
  [[noreturn]] void Diagnose(const Divergence& divergence);

  TrainResult Supervise();
  TrainResult Attempt();
  void ValidateBest();
  // Returns the step at which all have begun. They take any `weights` in place of that step's.
  int64_t OpenGeneration(const std::optional<FileTensors>& weights = std::nullopt);
  // Drops what was on its way in the last generation, but writes the snapshots that are whole.
  void ForgetGeneration();
  // The newest whose state is whole: on the servers, or else on disk.
  int64_t StepToBeginAt();
  // Until the last step, or an earlier one if a signal comes or hosts change. Saves its state.
  void TrainFrom(int64_t step);
  Checkpointer::Kind KindAtEnd() const;
  void Steer();
  // Under `early_stopping`, after a validation for whose verdict the workers wait.
  void Judge(const MetricsLine& validation);

  // In supervisor_closing.cc.
  TrainResult Conclude();
  bool Runs(Phase phase, bool is_reported) const;
  // The phase's last evaluation, of the workers' weights, which are those of `step`.
  std::optional<Metrics> CloseWith(Phase phase, bool is_reported, int64_t step);

  // Writes the newest whole state that the processes hold, up to that step.
  void GatherGoodSteps(int64_t at_most = std::numeric_limits<int64_t>::max());
  void SaveNewest();
  // Both, for a job that has failed. It throws nothing, as the failure is what must be reported.
  void SaveGoodSteps(int64_t at_most = std::numeric_limits<int64_t>::max());

  // False if no message came.
  bool Attend();
  void ReadWhatHasCome();
  void OnSnapshot(const Snapshot& snapshot);
  // What a checkpoint of `step` is to record of the supervisor's own state.
  Metadata Settle(int64_t step, int64_t saved_step);
  void OnReport(const MetricsLine& line);
  // Returns when the checkpointer has written the whole snapshots, or the disk has refused.
  void WriteSnapshots();
  void OnWorkspaceRestored();
  void Record(const MetricsLine& line, bool is_plotted = true);
  void DespiteTheDisk(const std::function<void()>& write);
  void ListProcesses();
  Supervision supervision() const { return plan_->exchange().supervision(); }
  // The workers that the driver holds and waits for.
  std::vector<int> Leaders() const { return supervision().leaders; }
  int64_t last_step() const;

  std::shared_ptr<const TrainingPlan> plan_;
  Workspace& workspace_;
  OutputFiles outputs_;
  Cluster cluster_;
  JobListing listing_;
  Restarts restarts_;
  Dashboard dashboard_;
  MetricsCallback callback_;
  std::filesystem::path named_checkpoint_;  // By --checkpoint.
  std::optional<Checkpointer> checkpointer_;
  std::optional<EarlyStopping> early_stopping_;
  std::optional<int64_t> stop_step_;  // At which that has ended training.
  Metadata validation_data_;          // See ValidationData.
  bool validation_is_test_ = false;
  int64_t first_step_ = 0;
  int64_t known_step_ = 0;  // The latest that the job is known to have reached.
  int64_t reported_step_ = -1;
  bool begun_ = false;
  std::optional<Stopwatch> since_failure_;
  Stopwatch since_progress_;
  Stopwatch since_start_;
  Stopwatch since_look_at_workspace_;
  bool logs_restored_ = false;  // Whether the workers have yet to open theirs again.
  bool trained_ = false;        // Whether the last state is here, so that no newer will come.
  bool ending_ = false;         // Whether the job has been halted for good.
  bool concluding_ = false;
  bool disk_warned_ = false;
  bool figure_warned_ = false;

  // What lasts for one generation.
  struct Generation {
    Reports reports;
    SnapshotCollector collector;
    int64_t end_step = 0;
    int64_t snapshot_step = 0;  // Of the last one that the checkpointer has taken.
    int64_t timed_step = 0;  // Of the timed checkpoint that is on its way, if that is not yet here.
    size_t done = 0;
    bool stopping = false;
    bool evaluating_at_length = false;      // Since a signal came.
    bool stopped_early = false;             // The workers then wait for a halt.
    std::optional<int64_t> cleared_step{};  // Of a verdict to go on, which they have yet to hear.
    std::deque<Snapshot> snapshots{};       // They wait here for the output layers' earlier rows.
    std::optional<std::vector<int64_t>> held{};  // The answers so far, while the workers are held.
  };
  std::optional<Generation> now_;
};

}  // namespace lionet
