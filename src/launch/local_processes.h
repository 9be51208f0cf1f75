// A job's workers and servers on this host. The driver has such a set, and so has each agent.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launch/children.h"

namespace lionet {

// Destroying it ends every process.
class LocalProcesses {
 public:
  // `command` runs a process, which reads its ticket from standard input.
  LocalProcesses(std::vector<std::string> command, std::unique_ptr<Spawner> spawner);

  // Kills those that the order replaces, unless a ticket names one as its predecessor. Their
  // endings are no news.
  void Accept(const wire::Start& order);
  // A `started`, also of a process that has taken a new ticket, or an `ended`. It never waits, and
  // starts at most one process, so that heartbeats go on while a busy host starts many.
  std::optional<wire::AgentMessage> Poll();

  std::optional<int> Room() const { return spawner_->Room(); }
  int Capacity() const { return spawner_->Capacity(); }
  bool has_work() const { return !waiting_.empty(); }
  bool empty() const { return waiting_.empty() && running_.empty() && dying_.empty(); }

 private:
  std::vector<std::string> command_;
  double freeze_seconds_ = 0;
  std::unique_ptr<Spawner> spawner_;
  std::deque<wire::Ticket> waiting_;
  // A survivor is here with its next ticket, also while that is still waiting.
  std::map<pid_t, wire::Ticket> running_;
  std::set<pid_t> dying_;
  Stopwatch since_kill_;
};

}  // namespace lionet
