#include "driver/agents.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/network.h"
#include "driver/console.h"
#include "driver/stop_signals.h"
#include "store/file.h"

namespace lionet {
namespace {

constexpr std::string_view kKeyFile = "join.key";
constexpr std::string_view kAddressFile = "join.address";
constexpr int kPauseMicroseconds = 5000;

std::vector<std::string> DriverAddresses(const std::string& interface) {
  std::vector<std::string> ips = OwnAddresses(interface);
  if (!ips.empty()) return ips;
  if (interface.empty()) throw RunFailed("this host has no IPv4 address");
  throw BadInput("`network_interface` in lionet.conf is '{}', but no such card has an IPv4 address",
                 interface);
}

}  // namespace

wire::PortRange PortsOf(const SiteSettings& site) {
  wire::PortRange ports;
  ports.set_first(site.first_port);
  ports.set_last(site.last_port);
  return ports;
}

// The driver cannot know which of its cards the others reach, so it offers them all.
Agents::Agents(SiteSettings site)
    : site_(std::move(site)),
      ips_(DriverAddresses(site_.network_interface)),
      hub_(site_.network_interface.empty() ? "0.0.0.0" : ips_[0], PortsOf(site_),
           site_.host_timeout_seconds) {
  for (const std::string& ip : ips_) {
    address_ += fmt::format("{}{}:{}", address_.empty() ? "" : ",", ip, hub_.port());
  }
}

Agents::~Agents() {
  for (const std::string_view name : {kKeyFile, kAddressFile}) {
    if (!published_in_.empty()) unlink((published_in_ / name).c_str());
  }
  for (const Member& member : members_) {
    if (member.agent) Dismiss(*member.agent, farewell_);
    if (!member.agent && member.launch) member.launch->Terminate();
  }
  const auto all_gone = [&] {
    while (const std::optional<AgentHub::News> news = hub_.Receive()) {
      for (Member& member : members_) {
        if (member.agent == news->agent && news->message.has_left()) member.agent.reset();
      }
    }
    return std::ranges::all_of(members_, [](const Member& member) {
      return !member.agent && (!member.launch || member.launch->Ending());
    });
  };
  // Launchers get a while to end by themselves, another after SIGTERM, and are then killed.
  for (int round = 0; round < 2; ++round) {
    for (const Stopwatch watch; !all_gone() && watch.seconds() < 2;) usleep(kPauseMicroseconds);
    for (Member& member : members_) {
      member.agent.reset();
      if (member.launch) member.launch->Terminate();
    }
  }
}

void Agents::Publish(const std::filesystem::path& folder) {
  published_in_ = folder;
  WriteKeyFile(folder / kKeyFile, hub_.key());
  ReplaceFile(folder / kAddressFile, {address_, "\n"});
}

void Agents::Launch(Launcher launcher, const Host& host, const std::string& default_program) {
  const std::vector<std::string> agent = {
      host.program.value_or(default_program), "join", address_, "--key-file", "-", "--launched-as",
      std::to_string(members_.size())};
  members_.push_back(
      {host, std::make_unique<lionet::Launch>(
                 OnHost(launcher, host, AfterProfile(site_.folder / "profile", agent)),
                 hub_.key().ToText())});
}

void Agents::AwaitAll(int joining_slots) {
  open_slots_ = joining_slots;
  if (open_slots_ > 0) {
    Say(fmt::format("Waiting for {}. On each host, run: lionet join {} --key-file {}",
                    Counted(open_slots_, "slot"), address_, (published_in_ / kKeyFile).string()));
  }
  for (const Stopwatch watch; open_slots_ > 0 || !Missing().empty(); usleep(kPauseMicroseconds)) {
    if (StopSignals::Received() != 0) throw Interrupted(StopSignals::Received());
    Poll();
    if (watch.seconds() > site_.launch_timeout_seconds && !Missing().empty()) {
      throw RunFailed("no word in {:g} s, the `launch_timeout_seconds` of lionet.conf, from {}",
                      site_.launch_timeout_seconds, Join(Missing()));
    }
    if (watch.seconds() > site_.join_timeout_seconds && open_slots_ > 0) {
      throw RunFailed("{} of {} joined in {:g} s, the `join_timeout_seconds` of lionet.conf",
                      joining_slots - open_slots_, Counted(joining_slots, "slot"),
                      site_.join_timeout_seconds);
    }
  }
}

std::vector<std::string> Agents::Missing() const {
  std::vector<std::string> missing;
  for (const Member& member : members_) {
    if (member.agent) continue;
    const std::string said = Join({member.last_lines.begin(), member.last_lines.end()}, " ");
    missing.push_back("host " + member.host.name + (said.empty() ? "" : " (" + said + ")"));
  }
  return missing;
}

void Agents::Admit(int agent, const wire::Join& join) {
  const auto index = static_cast<size_t>(join.launched_as());
  Member* launched = join.has_launched_as() && index < size() && !members_[index].agent
                         ? &members_[index]
                         : nullptr;
  if (join.version() != Version()) {
    const std::string error = fmt::format("host {} has Lionet {}, but the driver has {}",
                                          launched != nullptr ? launched->host.name : join.name(),
                                          join.version(), Version());
    Dismiss(agent, error);
    if (launched != nullptr) throw RunFailed("{}", error);
    return Say("Refused: " + error);
  }
  if (launched != nullptr) {
    launched->agent = agent;
    launched->join = join;
    return;
  }
  if (open_slots_ == 0 || join.slots() < 1) {
    return Dismiss(agent, "the job has no slot left; start it with --join N to have it wait for N");
  }
  Host host{join.name(), std::min(join.slots(), open_slots_)};
  if (!join.devices().empty()) host.devices = join.devices();
  open_slots_ -= host.slots;
  Say(fmt::format("Host {} has joined with {}", host.name, Counted(host.slots, "slot")));
  members_.push_back({.host = host, .agent = agent, .join = join});
}

void Agents::Dismiss(int agent, const std::string& error) {
  wire::AgentMessage message;
  message.mutable_dismiss()->set_error(error);
  hub_.Send(agent, message);
}

void Agents::Send(size_t host, const wire::AgentMessage& message) {
  hub_.Send(members_.at(host).agent.value(), message);
}

void Agents::WatchLauncher(Member& member) {
  constexpr size_t kKeptLines = 6;
  const std::optional<std::string> ending = member.launch->Ending();
  for (const std::string& line : member.launch->TakeLines()) {
    if (member.agent) {
      Say(fmt::format("[{}] {}", member.host.name, line));
    } else if (line.find_first_not_of("-*@ ") != std::string::npos) {  // More than a rule.
      member.last_lines.push_back(line);
      // The cause comes first, and the verdict last.
      if (member.last_lines.size() > kKeptLines) {
        member.last_lines.erase(member.last_lines.end() - kKeptLines / 2);
      }
    }
  }
  if (!ending) return;
  if (const std::optional<int> agent = std::exchange(member.agent, std::nullopt)) {
    Dismiss(*agent, *ending);
    throw RunFailed("host {} is lost: {}", member.host.name, *ending);
  }
  member.last_lines.push_back("(" + *ending + ")");
  throw RunFailed("cannot start Lionet on host {}: {}", member.host.name,
                  Join({member.last_lines.begin(), member.last_lines.end()}, " "));
}

std::optional<Agents::News> Agents::Poll() {
  if (since_look_.seconds() < 0.01) return std::nullopt;  // The caller comes after every letter.
  while (const std::optional<AgentHub::News> news = hub_.Receive()) {
    const wire::AgentMessage& message = news->message;
    const auto member = std::ranges::find(members_, std::optional(news->agent), &Member::agent);
    if (message.has_join()) {
      Admit(news->agent, message.join());
    } else if (member == members_.end()) {
      continue;  // One that was turned away.
    } else if (message.has_left()) {
      member->agent.reset();
      throw RunFailed("host {} is lost: {}", member->host.name, message.left());
    } else if (message.has_stop()) {
      raise(SIGTERM);
    } else {
      return News{static_cast<size_t>(member - members_.begin()), message};
    }
  }
  for (Member& member : members_) {
    if (member.launch) WatchLauncher(member);
  }
  since_look_ = {};
  return std::nullopt;
}

}  // namespace lionet
