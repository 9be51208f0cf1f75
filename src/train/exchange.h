// A worker's traffic within a step: the servers' values in, its gradients out, and the values of a
// partitioned net to and from other workers.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "comm/mailbox.h"
#include "runtime/program.h"
#include "train/model.h"
#include "train/server.h"

namespace lionet {

// Handles the letters that have come to this process. If `wait`, it first waits for one.
using ServeMail = std::function<void(bool wait)>;

class Exchange {
 public:
  // `server` is the one in this process, if any.
  Exchange(const Model& model, int worker, Device& device, Mailbox& mailbox, Server* server,
           ServeMail serve_mail);

  // This worker's copy of the servers' block.
  Buffer values() const { return values_; }

  void OnValues(const Letter& letter);
  void OnActivation(Letter letter);

  // Every wait serves the mail, so a hosted server works while its worker waits for it.
  void AwaitValues(int bucket, int64_t step);
  void AwaitAllValues(int64_t step);
  // `gradient` covers just the bucket, and stays as it is until the bucket's next values come.
  void PushGradient(int bucket, int64_t step, Range leaves, Buffer gradient);
  void Transfer(const Program::Transfer& transfer);

 private:
  const Model& model_;
  int worker_;
  Device& device_;
  Mailbox& mailbox_;
  Server* server_;
  ServeMail serve_mail_;
  Buffer values_;
  std::vector<int64_t> steps_;  // Which version of each bucket `values_` holds.
  std::map<std::pair<int, ValueId>, std::deque<Frame>> activations_;  // By sender and value.
};

}  // namespace lionet
