// A job's workers and servers on this host. The driver has such a set, and so has each agent.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/agent.pb.h"
#include "launch/children.h"

namespace lionet {

// Destroying it ends every process.
class LocalProcesses {
 public:
  // `command` runs a process, which reads its ticket from standard input.
  explicit LocalProcesses(std::vector<std::string> command) : command_(std::move(command)) {}

  // Kills those that the order replaces. Their endings are no news.
  void Accept(const wire::Start& order);
  // A `started` or an `ended`. It never waits, and starts at most one process, so that heartbeats
  // go on while a busy host starts many.
  std::optional<wire::AgentMessage> Poll();

  bool has_work() const { return !waiting_.empty(); }
  bool empty() const { return waiting_.empty() && children_.AllEnded(); }

 private:
  std::vector<std::string> command_;
  double freeze_seconds_ = 0;
  Children children_;
  std::deque<wire::Ticket> waiting_;
  std::map<pid_t, wire::Ticket> running_;
  std::set<pid_t> dying_;
  Stopwatch since_kill_;
};

}  // namespace lionet
