// What the roles in one process share.
#pragma once

#include <functional>

#include "comm/outbox.h"
#include "runtime/device.h"
#include "train/model.h"

namespace lionet {

struct Station {
  const Model& model;
  int process;
  Device& device;
  Mailbox& mailbox;
  Outbox& outbox;
  // Handles the letters that have come. If `wait`, it first waits for one.
  std::function<void(bool wait)> serve_mail;
  // How many times the job has begun from a state. Values of an earlier generation are out of date.
  int generation = 0;
};

}  // namespace lionet
