// What the roles in one process share.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "comm/outbox.h"
#include "runtime/device.h"
#include "train/buckets.h"
#include "train/training_plan.h"

namespace lionet {

class Clipper;
class Continuations;
class Snapshots;
class TensorLinks;

// A range of a parameter group's block that this process holds.
struct HeldRange {
  ParameterGroup group;
  Range floats;
  Buffer version;                              // Its slots, end to end: see UpdateBlock.
  std::span<std::vector<float>> host_slots{};  // Those that follow: see Exchange::host_states.

  int device_slots() const {
    return floats.size() == 0 ? 0 : static_cast<int>(version.size / group.Bytes(floats.size()));
  }
};

struct ProcessContext {
  const TrainingPlan& plan;
  int process;
  Device& device;
  Endpoint& endpoint;
  Outbox& outbox;
  Continuations& continuations;
  TensorLinks& links;
  Snapshots& snapshots;
  Clipper& clipper;
  bool on_drivers_host;
  // Handles the messages that have come. If `wait`, it first waits for one. When the driver
  // halts the job it throws, which unwinds whatever the process was doing.
  std::function<void(bool wait)> handle_messages;
  int64_t timed_step = 0;  // That of the driver's latest wish for a timed checkpoint.

  // Whether holders are to take a snapshot of their state of `step`.
  bool SaveDue(int64_t step) const { return step == timed_step || StateDue(plan, step); }
};

}  // namespace lionet
