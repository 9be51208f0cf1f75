// A worker's loop. Within step t it validates, tests, checkpoints, trains one batch and reports, as
// SINGA does: so checkpoint t holds t updates, and step 0 tests the untrained net.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include "train/debug/layer_probe.h"
#include "train/worker/feeder.h"
#include "train/worker/replica.h"
#include "train/worker/reporter.h"

namespace lionet {

class Worker {
 public:
  // What Train and Evaluate throw in place of a reader's exception. No state is harmed by it.
  class UnreadableData : public Error {
   public:
    explicit UnreadableData(const Error& error) : Error(error) {}
  };

  explicit Worker(ProcessContext& context);

  WorkerExchange& exchange() { return *exchange_; }
  // Adds what the driver compares between hosts.
  void DescribeData(wire::Ready& ready);

  // The ranges that a new state is to be loaded into. With `only_frozen`, those are the frozen
  // groups if the worker lacks them. Until Begin, the worker holds none of the ranges.
  std::vector<HeldRange> PrepareToLoad(bool only_frozen);
  void Begin(int64_t step);
  // For a new generation: drops the step in flight. Returns the one step of which it has its own
  // parameters or, if it has no such parameters, all steps.
  Range Halt();
  // Takes a snapshot of its own parameters.
  void SaveState();

  wire::Done Train(int64_t end_step);
  // `earlier_passes` is how many evaluations of `test_steps` batches the reader has made before.
  void Evaluate(Phase phase, int64_t earlier_passes, bool keeps_samples = false);
  // The driver's word that the validation of that step does not end the job.
  void Proceed(int64_t step) { cleared_step_ = step; }
  wire::Done Profile();
  // Replays the passes of these workers, in the step that it stands at.
  std::optional<wire::Finding> Diagnose(const std::vector<int>& workers);

  // To stop a job or time a checkpoint, the driver holds every worker, and then names a step that
  // none has passed.
  int64_t Hold();
  void GoOnUntil(int64_t step);

 private:
  // The parts of a training step, in order.
  bool MayBeginStep(int64_t end_step);
  void RunScheduledEvents();
  void AwaitVerdict();
  void AwaitRoomForSnapshot(int64_t end_step);
  void RunPasses(TrainingFeeder& feeder);

  template <typename Feeder>
  std::span<const std::byte> NextFeed(Feeder& feeder);
  void ProbeLayers();
  // Does not return if a step has diverged.
  void CheckHealth();

  ProcessContext& context_;
  const TrainingPlan& plan_;
  int rank_;
  // It comes before the replica, so that a bad file is reported before anything is compiled.
  std::map<Phase, Batches> batches_;
  Replica replica_;
  std::unique_ptr<WorkerExchange> exchange_;
  Reporter reporter_;
  std::optional<LayerProbe> probe_;
  int64_t first_step_ = 0;
  int64_t step_ = 0;  // How many updates have been made.
  int64_t stop_step_ = std::numeric_limits<int64_t>::max();
  int64_t saved_step_ = 0;  // The last at which the job's owners have taken a snapshot.
  int64_t cleared_step_ = -1;
  // False from the start of a load until Begin.
  bool holds_state_ = false;
  bool holds_frozen_ = false;
  bool in_step_ = false;
  bool held_ = false;
};

}  // namespace lionet
