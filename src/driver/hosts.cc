#include "driver/hosts.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/mailbox.h"
#include "comm/network.h"
#include "driver/agent.h"
#include "driver/agents.h"

namespace lionet {
namespace {

// Whether the agent runs on the driver's machine, whose route to itself says nothing of networks.
bool IsBesideDriver(const wire::Join& join) {
  return join.ip() == join.driver_ip() || IsLoopback(join.ip());
}

}  // namespace

Hosts::Hosts(const RunOptions& options, int workers, int servers,
             const std::filesystem::path& workspace)
    : program_(options.program.value_or(InstalledProgram())) {
  RaiseDescriptorLimit();
  const LaunchPlan plan = PlanLaunch(options);
  const int processes = workers + servers;
  if (plan.joining_slots > processes) {
    throw BadInput("--join {} waits for more slots than the job's processes can fill, which is {}",
                   plan.joining_slots, processes);
  }
  reads_profile_ = plan.launcher != Launcher::kLocal;
  // Without a list of hosts, this one takes whatever does not join.
  const std::vector<int> slots =
      DealSlots(workers, servers, plan.hosts.empty() ? processes : plan.Slots());
  const std::vector<int> host_of_slot = GatherHosts(plan, slots, workspace);
  std::map<int, int> seated;
  for (const int slot : slots) {
    const int host = host_of_slot[slot];
    Seat seat{host, HostName(), own_devices_, UsableCores()};
    if (host > 0) {
      const Host& other = agents_->host(host - 1);
      seat = {host, other.name, other.devices, agents_->introduction(host - 1).cores()};
    }
    seat.turn = seated[host]++;
    if (seat.turn == kMaxSlots) {
      throw BadInput("host {} would get more than the {} processes that one host may have",
                     seat.host_name, kMaxSlots);
    }
    seats_.push_back(seat);
  }
  if (agents_) std::generate_n(std::back_inserter(keys_), processes + 1, NewKeyPair);
}

Hosts::~Hosts() = default;

// Returns each slot's host. The slots that join come first. A host with no process is left alone.
std::vector<int> Hosts::GatherHosts(const LaunchPlan& plan, const std::vector<int>& slots,
                                    const std::filesystem::path& workspace) {
  const auto agents = [&]() -> Agents& {
    if (!agents_) {
      agents_ = std::make_unique<Agents>(site_);
      if (!workspace.empty()) agents_->Publish(workspace);
    }
    return *agents_;
  };
  std::vector<int> host_of_slot(plan.joining_slots);
  for (const Host& host : plan.hosts) {
    const int first = static_cast<int>(host_of_slot.size());
    const auto is_here = [&](int slot) { return slot >= first && slot < first + host.slots; };
    int number = 0;
    if (std::ranges::none_of(slots, is_here)) {
      number = -1;
    } else if (plan.IsDriversHost(host)) {
      own_devices_ = host.devices;
    } else {
      agents().Launch(plan.launcher, host, program_);
      number = static_cast<int>(agents_->size());
    }
    host_of_slot.insert(host_of_slot.end(), host.slots, number);
  }
  if (agents_ || plan.joining_slots > 0) {
    const size_t launched = agents().size();
    agents_->AwaitAll(plan.joining_slots);
    auto slot = host_of_slot.begin();
    for (size_t host = launched; host < agents_->size(); ++host) {
      slot = std::fill_n(slot, agents_->host(host).slots, host + 1);
    }
  }
  if (plan.hosts.empty()) host_of_slot.resize(slots.size());
  return host_of_slot;
}

// An agent's is where its route to the driver starts; the driver's is where such a route ends.
std::string Hosts::IpOf(int host) const {
  if (host > 0 && !IsBesideDriver(agents_->introduction(host - 1))) {
    return agents_->introduction(host - 1).ip();
  }
  for (size_t other = 0; other < agents_->size(); ++other) {
    if (!IsBesideDriver(agents_->introduction(other))) {
      return agents_->introduction(other).driver_ip();
    }
  }
  return agents_->introduction(0).driver_ip();
}

wire::Ticket Hosts::TicketOf(int process) const {
  wire::Ticket ticket;
  ticket.set_number(process);
  ticket.set_host(process == kDriver ? 0 : seats_.at(process).host);
  // Longer than a host may be silent, so that a lost host is named before its links are.
  ticket.set_patience_seconds(site_.host_timeout_seconds + 3);
  if (!agents_) return ticket;
  ticket.set_ip(IpOf(ticket.host()));
  *ticket.mutable_ports() = PortsOf(site_);
  ticket.set_secret_key(keys_.at(process - kDriver).secret_key);
  for (const KeyPair& pair : keys_) ticket.add_public_keys(pair.public_key);
  return ticket;
}

void Hosts::Start(const wire::Address& driver, bool encrypt_tensors) {
  std::vector<std::string> command = {program_, "process"};
  if (reads_profile_) command = AfterProfile(site_.folder / "profile", command);
  std::map<int, wire::AgentMessage> orders;
  for (int process = 0; process < std::ssize(seats_); ++process) {
    wire::Ticket ticket = TicketOf(process);
    *ticket.mutable_driver() = driver;
    ticket.set_plain_tensors(!encrypt_tensors);
    if (ticket.host() == 0) {
      seats_[process].pid = children_.Spawn(command, ticket.SerializeAsString());
      child_numbers_.push_back(process);
    } else {
      *orders[ticket.host()].mutable_start()->add_tickets() = ticket;
    }
  }
  for (auto& [host, order] : orders) {
    order.mutable_start()->set_directory(std::filesystem::current_path());
    agents_->Send(host - 1, order);
  }
  // An agent answers, or is soon taken for lost.
  for (; std::ranges::count(seats_, 0, &Seat::pid) > 0; usleep(2000)) HearAgents();
}

void Hosts::HearAgents() {
  while (const std::optional<Agents::News> news = agents_->Poll()) {
    const auto is_there = [&](int process) {
      return process >= 0 && process < std::ssize(seats_) &&
             seats_[process].host == static_cast<int>(news->host) + 1;
    };
    const wire::Started& started = news->message.started();
    if (news->message.has_started() && is_there(started.process())) {
      seats_[started.process()].pid = started.pid();
    }
    const wire::Ended& ended = news->message.ended();
    if (news->message.has_ended() && is_there(ended.process())) {
      remote_endings_.push_back({static_cast<size_t>(ended.process()), ended.clean(), ended.how()});
    }
  }
}

std::optional<Children::Ending> Hosts::Reap() {
  if (agents_) HearAgents();
  std::optional<Children::Ending> ending = children_.Reap();
  if (ending) {
    ending->child = child_numbers_[ending->child];
  } else if (!remote_endings_.empty()) {
    ending = remote_endings_.front();
    remote_endings_.erase(remote_endings_.begin());
  }
  ended_ += ending.has_value();
  return ending;
}

void Hosts::MarkSuccess() {
  if (agents_) agents_->MarkSuccess();
}

}  // namespace lionet
