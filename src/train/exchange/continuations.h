// What the host is to do once the device has got to some point. A process never stands waiting for
// its device in mid-step, as its peers may need it meanwhile: it polls these between messages.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "runtime/backend.h"

namespace lionet {

// Actions run in the order in which they were given, and at once if there is nothing to wait for.
class Continuations {
 public:
  explicit Continuations(Backend& backend) : backend_(backend) {}

  // After all the work that the device has been given.
  void AfterWork(std::function<void()> action) {
    Add([fence = backend_.Mark()] { return !fence || fence->ready(); }, std::move(action));
  }
  void AfterDownload(std::shared_ptr<Readout> readout, std::function<void()> action) {
    Add([readout = std::move(readout)] { return readout->ready(); }, std::move(action));
  }

  // Runs those that are due, and says whether there were any.
  bool Poll() {
    bool any = false;
    for (; !waiting_.empty() && waiting_.front().ready(); any = true) {
      const std::function<void()> action = std::move(waiting_.front().action);
      waiting_.pop_front();
      action();
    }
    return any;
  }
  bool empty() const { return waiting_.empty(); }
  void Clear() { waiting_.clear(); }

 private:
  struct Waiting {
    std::function<bool()> ready;
    std::function<void()> action;
  };

  void Add(std::function<bool()> ready, std::function<void()> action) {
    if (waiting_.empty() && ready()) return action();
    waiting_.push_back({std::move(ready), std::move(action)});
  }

  Backend& backend_;
  std::deque<Waiting> waiting_;
};

}  // namespace lionet
