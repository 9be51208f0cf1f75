// What the roles in one process share.
#pragma once

#include <functional>

#include "comm/outbox.h"
#include "runtime/device.h"
#include "train/training_plan.h"

namespace lionet {

struct ProcessContext {
  const TrainingPlan& plan;
  int process;
  Device& device;
  Endpoint& endpoint;
  Outbox& outbox;
  // Handles the messages that have come. If `wait`, it first waits for one. When the driver
  // halts the job it throws, which unwinds whatever the process was doing.
  std::function<void(bool wait)> handle_messages;
  int64_t timed_step = 0;  // That of the driver's latest wish for a timed checkpoint.

  // Whether holders are to send the driver their state of `step`.
  bool SaveDue(int64_t step) const { return step == timed_step || StateDue(plan, step); }
};

}  // namespace lionet
