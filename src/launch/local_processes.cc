#include "launch/local_processes.h"

#include <sys/resource.h>

#include <algorithm>

namespace lionet {

// A process may need two descriptors for each peer, which passes the usual soft limit of 1024.
LocalProcesses::LocalProcesses(std::vector<std::string> command, std::unique_ptr<Spawner> spawner)
    : command_(std::move(command)), spawner_(std::move(spawner)) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 15));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void LocalProcesses::Accept(const wire::Start& order) {
  const auto is_replaced = [&](const wire::Ticket& old) {
    return order.end_all_others() ||
           std::ranges::count(order.tickets(), old.number(), &wire::Ticket::number) > 0;
  };
  const auto next_ticket = [&](const wire::Ticket& old) {
    return std::ranges::find(order.tickets(), old.incarnation(), &wire::Ticket::predecessor);
  };
  std::erase_if(waiting_, is_replaced);
  for (auto& [pid, ticket] : running_) {
    if (const auto next = next_ticket(ticket); next != order.tickets().end()) {
      ticket = *next;
    } else if (is_replaced(ticket) && dying_.insert(pid).second) {
      spawner_->Kill(pid);
    }
  }
  std::erase_if(running_, [&](const auto& entry) { return dying_.contains(entry.first); });
  since_kill_ = {};
  waiting_.insert(waiting_.end(), order.tickets().begin(), order.tickets().end());
  freeze_seconds_ = order.freeze_seconds();
}

std::optional<wire::AgentMessage> LocalProcesses::Poll() {
  wire::AgentMessage news;
  while (const std::optional<Spawner::Ending> ending = spawner_->Reap(freeze_seconds_)) {
    if (dying_.erase(ending->pid) > 0) continue;
    const int incarnation = running_.extract(ending->pid).mapped().incarnation();
    // If a survivor dies before it has its ticket, a new process takes that.
    if (std::ranges::count(waiting_, incarnation, &wire::Ticket::incarnation) > 0) continue;
    *news.mutable_ended() = ending->ended;
    news.mutable_ended()->set_incarnation(incarnation);
    return news;
  }
  // A successor may need the device memory and the port of the one before.
  constexpr double kDyingSeconds = 10;
  if (waiting_.empty() || (!dying_.empty() && since_kill_.seconds() < kDyingSeconds)) {
    return std::nullopt;
  }
  const wire::Ticket& ticket = waiting_.front();
  const auto survivor = std::ranges::find(
      running_, ticket.incarnation(), [](const auto& entry) { return entry.second.incarnation(); });
  const bool survives = survivor != running_.end();
  const pid_t pid = survives ? survivor->first : spawner_->Spawn(command_, ticket);
  if (survives) spawner_->Reseat(pid, ticket);
  news.mutable_started()->set_incarnation(ticket.incarnation());
  news.mutable_started()->set_pid(pid);
  running_[pid] = std::move(waiting_.front());
  waiting_.pop_front();
  return news;
}

}  // namespace lionet
