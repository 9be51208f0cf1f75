#include "launch/hosts.h"

#include <algorithm>
#include <deque>
#include <map>

#include "base/build_info.h"
#include "base/cores.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/network.h"
#include "comm/transport.h"
#include "launch/agents.h"
#include "launch/console.h"
#include "launch/stop_signals.h"

namespace lionet {
namespace {

// Whether the agent runs on the driver's machine, whose route to itself says nothing of networks.
bool IsBesideDriver(const wire::Join& join) {
  return join.ip() == join.driver_ip() || IsLoopback(join.ip());
}

}  // namespace

Hosts::Hosts(const RunOptions& options, int workers, int servers,
             const std::filesystem::path& workspace, std::unique_ptr<Spawner> spawner)
    : program_(options.program.value_or(InstalledProgram())) {
  const LaunchPlan plan = PlanLaunch(options);
  const int processes = workers + servers;
  if (plan.joining_slots > processes) {
    throw BadInput("--join {} waits for more slots than the job's processes can fill, which is {}",
                   plan.joining_slots, processes);
  }
  const std::vector<std::string> command = {program_, "process"};
  local_.emplace(
      plan.launcher == Launcher::kLocal ? command : AfterProfile(site_.folder / "profile", command),
      std::move(spawner));
  // Without a list of hosts, this one takes whatever does not join.
  std::vector<int> places =
      AssignSlots(workers, servers, plan.hosts.empty() ? processes : plan.Slots());
  const std::vector<int> host_of_slot =
      GatherHosts(plan, places, workspace, options.join.has_value());
  for (int& place : places) place = host_of_slot[place];
  rooms_.resize(1 + (agents_ ? agents_->size() : 0));
  for (int worker = 0; worker < workers; ++worker) ++rooms_[places[worker]].workers;
  SeatAll(places, workers);
}

Hosts::~Hosts() = default;

// Returns each slot's host. The slots that join come first. A host with no process is left alone.
std::vector<int> Hosts::GatherHosts(const LaunchPlan& plan, const std::vector<int>& slots,
                                    const std::filesystem::path& workspace, bool open) {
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
  if (agents_ || open) {
    const size_t launched = agents().size();
    agents_->AwaitAll(plan.joining_slots);
    if (open && plan.joining_slots == 0) PrintLine("To add a host, run there: " + JoinCommand());
    auto slot = host_of_slot.begin();
    for (size_t host = launched; host < agents_->size(); ++host) {
      slot = std::fill_n(slot, agents_->host(host).slots, host + 1);
    }
  }
  if (plan.hosts.empty()) host_of_slot.resize(slots.size());
  return host_of_slot;
}

void Hosts::SeatAll(const std::vector<int>& host_of_process, int workers) {
  workers_ = workers;
  seats_.clear();
  std::map<int, int> seated;
  for (const int host : host_of_process) {
    Seat seat{host, HostName(host), own_devices_, UsableCores()};
    if (host > 0) {
      seat.devices = agents_->host(host - 1).devices;
      seat.cores = agents_->introduction(host - 1).cores();
    }
    seat.turn = seated[host]++;
    if (seat.turn == (host == 0 ? local_->Capacity() : kMaxSlots)) {
      throw BadInput("host {} would get more than the {} processes that one host may have",
                     seat.host_name, seat.turn);
    }
    seats_.push_back(seat);
  }
  keys_.clear();
  if (seated.rbegin()->first > 0) {
    std::generate_n(std::back_inserter(keys_), seats_.size() + 1, NewKeyPair);
  }
}

std::string Hosts::HostName(int host) const {
  return host == 0 ? lionet::HostName() : agents_->host(host - 1).name;
}

std::string Hosts::JoinCommand() const { return agents_->JoinCommand(); }

// An agent's is where its route to the driver starts; the driver's is where such a route ends.
std::string Hosts::IpOf(int host) const {
  if (host > 0 && !IsBesideDriver(agents_->introduction(host - 1))) {
    return agents_->introduction(host - 1).ip();
  }
  std::string ip;
  for (const Seat& seat : seats_) {
    if (seat.host == 0) continue;
    const wire::Join& join = agents_->introduction(seat.host - 1);
    ip = join.driver_ip();
    if (!IsBesideDriver(join)) break;
  }
  return ip;
}

wire::Ticket Hosts::TicketOf(int process) const {
  wire::Ticket ticket;
  ticket.set_number(process);
  ticket.set_host(process == kDriver ? 0 : seats_.at(process).host);
  // Longer than a host may be silent, so that a lost host is named before its links are.
  ticket.set_patience_seconds(site_.host_timeout_seconds + 3);
  if (keys_.empty()) return ticket;
  ticket.set_ip(IpOf(ticket.host()));
  *ticket.mutable_ports() = PortsOf(site_);
  ticket.set_secret_key(keys_.at(process - kDriver).secret_key);
  for (const KeyPair& pair : keys_) ticket.add_public_keys(pair.public_key);
  return ticket;
}

void Hosts::Order(int host, const wire::Start& order) {
  if (host == 0) return local_.value().Accept(order);
  wire::AgentMessage message;
  *message.mutable_start() = order;
  message.mutable_start()->set_directory(std::filesystem::current_path());
  agents_->Send(host - 1, message);
}

void Hosts::Start(const std::vector<int>& processes, const wire::Ticket& common,
                  double freeze_seconds) {
  std::map<int, wire::Start> orders;
  for (int host = 0; processes.size() == seats_.size() && host < std::ssize(rooms_); ++host) {
    if (rooms_[host].present) orders[host].set_end_all_others(true);
  }
  for (const int process : processes) {
    Seat& seat = seats_.at(process);
    seat.incarnation = ++incarnations_;
    seat.pid = 0;
    orders[seat.host].set_freeze_seconds(freeze_seconds);
    wire::Ticket& ticket = *orders[seat.host].add_tickets() = TicketOf(process);
    ticket.MergeFrom(common);
    ticket.set_incarnation(seat.incarnation);
    ticket.set_predecessor(std::exchange(seat.predecessor, 0));
  }
  for (const auto& [host, order] : orders) Order(host, order);
}

std::optional<Hosts::Event> Hosts::Poll() {
  rooms_[0].workers = local_.value().Room().value_or(rooms_[0].workers);
  while (const std::optional<wire::AgentMessage> news = local_.value().Poll()) {
    if (std::optional<Event> event = Interpret(0, *news)) return event;
  }
  while (const std::optional<Agents::News> news = agents_ ? agents_->Poll() : std::nullopt) {
    if (auto event = Interpret(static_cast<int>(news->host) + 1, news->message)) return event;
  }
  return std::nullopt;
}

std::optional<Hosts::Event> Hosts::Interpret(int host, const wire::AgentMessage& news) {
  if (news.has_join()) {
    if (host == std::ssize(rooms_)) rooms_.push_back({agents_->host(host - 1).slots});
    rooms_.at(host).present = true;
    return Event{Event::Kind::kHostCame, host};
  }
  if (news.has_left()) {
    Vacate(host);
    return Event{Event::Kind::kHostLost, host, {}, news.left()};
  }
  if (news.has_leave()) {
    rooms_.at(host).leaving = true;
    if (StopSignals::Received() == 0)
      PrintLine(fmt::format("Host {} asks to leave", HostName(host)));
    return std::nullopt;
  }
  const int incarnation =
      news.has_started() ? news.started().incarnation() : news.ended().incarnation();
  const auto seat = std::ranges::find(seats_, incarnation, &Seat::incarnation);
  if (seat == seats_.end() || seat->host != host) return std::nullopt;
  const auto process = static_cast<int>(seat - seats_.begin());
  if (!news.has_started()) return Event{Event::Kind::kEnded, process, news.ended()};
  seat->pid = news.started().pid();
  return Event{Event::Kind::kStarted, process};
}

void Hosts::Vacate(int host) {
  rooms_.at(host).present = false;
  for (Seat& seat : seats_) seat.lost = seat.lost || seat.host == host;
}

void Hosts::Release(int host, const std::string& error) {
  agents_->Release(host - 1, error);
  Vacate(host);
}

void Hosts::ReleaseLeavers() {
  for (int host = 1; host < std::ssize(rooms_); ++host) {
    if (std::exchange(rooms_[host].leaving, false)) Release(host, "");
  }
}

int Hosts::Capacity() const {
  int capacity = 0;
  for (const Room& room : rooms_) capacity += room.stays() ? room.workers : 0;
  return capacity;
}

bool Hosts::NeedsAssignment() const {
  std::vector<int> working(rooms_.size());
  for (int process = 0; process < std::ssize(seats_); ++process) {
    const Seat& seat = seats_[process];
    if (seat.lost || rooms_[seat.host].leaving) return true;
    if (process < workers_) ++working[seat.host];
  }
  bool crowded = false;
  bool vacant = false;
  for (size_t host = 0; host < rooms_.size(); ++host) {
    crowded = crowded || working[host] > rooms_[host].workers;
    vacant = vacant || (rooms_[host].stays() && working[host] < rooms_[host].workers);
  }
  return crowded && vacant;
}

void Hosts::AssignHosts(int workers, const std::set<int>& living) {
  ReleaseLeavers();
  std::vector<int> host_of_slot;
  for (int host = 0; host < std::ssize(rooms_); ++host) {
    if (rooms_[host].present) host_of_slot.insert(host_of_slot.end(), rooms_[host].workers, host);
  }
  const int servers = static_cast<int>(seats_.size()) - workers_;
  std::vector<int> places = AssignSlots(workers, servers, static_cast<int>(host_of_slot.size()));
  for (int& place : places) place = host_of_slot[place];
  for (int server = 0; server < servers; ++server) {
    const Seat& seat = seats_[workers_ + server];
    if (!seat.lost) places[workers + server] = seat.host;
  }
  // Devices are dealt by turn, so a host's n-th worker stays its n-th, and keeps its device.
  std::map<std::pair<int, bool>, std::deque<int>> former;  // By host, and whether they work.
  for (int process = 0; process < std::ssize(seats_); ++process) {
    const Seat& seat = seats_[process];
    former[{seat.host, process < workers_}].push_back(
        living.contains(process) && !seat.lost ? seat.incarnation : 0);
  }
  SeatAll(places, workers);
  for (int process = 0; process < std::ssize(seats_); ++process) {
    std::deque<int>& queue = former[{seats_[process].host, process < workers}];
    if (queue.empty()) continue;
    seats_[process].predecessor = queue.front();
    queue.pop_front();
  }
}

void Hosts::MarkSuccess() {
  if (agents_) agents_->MarkSuccess();
}

}  // namespace lionet
