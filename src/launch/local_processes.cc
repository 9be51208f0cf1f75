#include "launch/local_processes.h"

#include <algorithm>
#include <csignal>

namespace lionet {

void LocalProcesses::Accept(const wire::Start& order) {
  const auto is_replaced = [&](const wire::Ticket& old) {
    return order.end_all_others() ||
           std::ranges::count(order.tickets(), old.number(), &wire::Ticket::number) > 0;
  };
  std::erase_if(waiting_, is_replaced);
  for (const auto& [pid, ticket] : running_) {
    if (is_replaced(ticket) && kill(pid, SIGKILL) == 0) dying_.insert(pid);
  }
  std::erase_if(running_, [&](const auto& entry) { return dying_.contains(entry.first); });
  since_kill_ = {};
  waiting_.insert(waiting_.end(), order.tickets().begin(), order.tickets().end());
  freeze_seconds_ = order.freeze_seconds();
}

std::optional<wire::AgentMessage> LocalProcesses::Poll() {
  wire::AgentMessage news;
  while (const std::optional<Children::Ending> ending = children_.Reap(freeze_seconds_)) {
    if (dying_.erase(ending->pid) > 0) continue;
    wire::Ended& ended = *news.mutable_ended();
    ended.set_incarnation(running_.extract(ending->pid).mapped().incarnation());
    ended.set_clean(ending->clean);
    ended.set_killed(ending->killed);
    ended.set_how(ending->how);
    return news;
  }
  // A successor may need the device memory and the port of the one before.
  constexpr double kDyingSeconds = 10;
  if (waiting_.empty() || (!dying_.empty() && since_kill_.seconds() < kDyingSeconds)) {
    return std::nullopt;
  }
  const pid_t pid = children_.Spawn(command_, waiting_.front().SerializeAsString());
  news.mutable_started()->set_incarnation(waiting_.front().incarnation());
  news.mutable_started()->set_pid(pid);
  running_[pid] = std::move(waiting_.front());
  waiting_.pop_front();
  return news;
}

}  // namespace lionet
