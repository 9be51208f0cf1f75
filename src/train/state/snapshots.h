// A process's side of a checkpoint. Training stops only while the process copies the ranges that it
// holds to host memory, as a snapshot. Once every owner has one of that step, the driver has them
// write it to the checkpoint's file, beside the next steps, and then releases it.
#pragma once

#include <atomic>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/stopwatch.h"
#include "train/process_context.h"
#include "train/state/state_io.h"

namespace lionet {

// The host memory that one snapshot of the process takes.
uint64_t SnapshotBytes(const TrainingPlan& plan, int process);

class Snapshots {
 public:
  // It uses `context` only from Begin on.
  explicit Snapshots(ProcessContext& context) : context_(context) {}
  ~Snapshots() { StopWriting(); }

  void Begin(int64_t step);
  // Adds the range to the snapshot of `step`, unless it is in it, and tells the driver.
  void Add(int64_t step, const HeldRange& held);

  // The orders kWrite and kRelease.
  void StartWriting(const wire::Order& order);
  void Release(const wire::Order& order);
  // Whether the driver has dealt with the snapshots of all owners, up to that step.
  bool IsReleased(int64_t step) const { return step <= released_step_; }

  // Moves a write along, and answers the driver at its end. True while a thread is at it.
  bool Attend();
  // The driver has written one of the frames that were sent to it.
  void OnStored() { --frames_in_flight_; }
  // For a new generation. The snapshots stay.
  void StopWriting();

 private:
  struct Snapshot {
    std::shared_ptr<float> memory;
    int64_t used_floats = 0;
    std::set<std::pair<int, int64_t>> ranges;                          // By holder and first float.
    std::vector<std::pair<BlockRange, std::span<const float>>> parts;  // Of a frame's size at most.
  };

  std::shared_ptr<float> TakeMemory();
  void Answer(const std::string& error);

  ProcessContext& context_;
  std::map<int64_t, Snapshot> snapshots_;  // By step.
  int64_t released_step_ = 0;
  // The memory of the first snapshot serves the later ones, as fresh pages are slow to fill.
  std::shared_ptr<float> reused_memory_;
  std::jthread touching_pages_;

  std::future<std::string> writing_;  // To the file; it gives the error, if any.
  std::atomic<bool> stops_ = false;
  std::deque<Message> unsent_;  // To the driver, where its file is out of reach.
  int frames_in_flight_ = 0;
  Stopwatch since_sign_of_life_;
};

}  // namespace lionet
