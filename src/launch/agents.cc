#include "launch/agents.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "comm/network.h"
#include "launch/console.h"
#include "launch/stop_signals.h"
#include "store/file.h"

namespace lionet {
namespace {

constexpr std::string_view kKeyFile = "join.key";
constexpr std::string_view kAddressFile = "join.address";
constexpr double kPauseSeconds = 0.005;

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
    Dismiss(member.agent, farewell_);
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
    for (const Stopwatch watch; !all_gone() && watch.seconds() < 2;) Sleep(kPauseSeconds);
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
  const std::vector<std::string> agent = {host.program.value_or(default_program),
                                          "join",
                                          address_,
                                          "--key-file",
                                          "-",
                                          "--slots",
                                          std::to_string(host.slots),
                                          "--launched-as",
                                          std::to_string(members_.size())};
  Member& member = members_.emplace_back(
      Member{host, OnHost(launcher, host, AfterProfile(site_.folder / "profile", agent))});
  member.launch = std::make_unique<lionet::Launch>(member.command, hub_.key().ToText());
}

std::string Agents::JoinCommand() const {
  return fmt::format("lionet join {} --key-file {}", address_, (published_in_ / kKeyFile).string());
}

void Agents::AwaitAll(int joining_slots) {
  open_slots_ = joining_slots;
  if (open_slots_ > 0) {
    PrintLine(fmt::format("Waiting for {}. On each host, run: {}", Counted(open_slots_, "slot"),
                          JoinCommand()));
  }
  for (const Stopwatch watch; open_slots_ > 0 || !Missing().empty(); Sleep(kPauseSeconds)) {
    StopSignals::ThrowIfReceived();
    if (const std::optional<News> news = Poll()) {
      if (news->message.has_left()) {
        throw RunFailed("host {} is lost: {}", host(news->host).name, news->message.left());
      }
    }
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
  gathered_ = true;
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

std::optional<size_t> Agents::Admit(int agent, const wire::Join& join) {
  const auto index = static_cast<size_t>(join.launched_as());
  Member* launched = join.has_launched_as() && index < size() && !members_[index].agent &&
                             !members_[index].command.empty()
                         ? &members_[index]
                         : nullptr;
  if (join.version() != Version()) {
    const std::string error = fmt::format("host {} has Lionet {}, but the driver has {}",
                                          launched != nullptr ? launched->host.name : join.name(),
                                          join.version(), Version());
    Dismiss(agent, error);
    if (launched != nullptr && !gathered_) throw RunFailed("{}", error);
    PrintLine("Refused: " + error);
    return std::nullopt;
  }
  if (launched != nullptr) {
    launched->agent = agent;
    launched->join = join;
    if (gathered_) PrintLine(fmt::format("Host {} is back", launched->host.name));
    return index;
  }
  if (join.has_launched_as() || join.slots() < 1 || join.slots() > kMaxSlots ||
      (open_slots_ == 0 && !gathered_)) {
    Dismiss(agent, "the job has no slot for this host now; try again once it trains");
    return std::nullopt;
  }
  const int slots = gathered_ ? join.slots() : std::min(join.slots(), open_slots_);
  members_.push_back({.host = {join.name(), slots}, .agent = agent, .join = join});
  Host& host = members_.back().host;
  if (!join.devices().empty()) host.devices = join.devices();
  if (!gathered_) open_slots_ -= host.slots;
  PrintLine(fmt::format("Host {} has joined with {}", host.name, Counted(host.slots, "slot")));
  return size() - 1;
}

Agents::News Agents::Lose(size_t host, const std::string& reason) {
  Member& member = members_[host];
  Dismiss(std::exchange(member.agent, std::nullopt), reason);
  if (member.launch) member.launch->Terminate();
  member.since_try = {};
  News news{host, {}};
  news.message.set_left(reason);
  return news;
}

void Agents::Release(size_t host, const std::string& error) {
  Member& member = members_.at(host);
  member.command.clear();
  Dismiss(std::exchange(member.agent, std::nullopt), error);
}

void Agents::Dismiss(std::optional<int> agent, const std::string& error) {
  wire::AgentMessage message;
  message.mutable_dismiss()->set_error(error);
  if (agent) hub_.Send(*agent, message);
}

void Agents::Send(size_t host, const wire::AgentMessage& message) {
  if (const std::optional<int> agent = members_.at(host).agent) hub_.Send(*agent, message);
}

std::optional<Agents::News> Agents::WatchLauncher(size_t host) {
  constexpr size_t kKeptLines = 6;
  Member& member = members_[host];
  const std::optional<std::string> ending = member.launch->Ending();
  for (const std::string& line : member.launch->TakeLines()) {
    if (member.agent) {
      PrintLine(fmt::format("[{}] {}", member.host.name, line));
    } else if (line.find_first_not_of("-*@ ") != std::string::npos) {  // More than a rule.
      member.last_lines.push_back(line);
      // The cause comes first, and the verdict last.
      if (member.last_lines.size() > kKeptLines) {
        member.last_lines.erase(member.last_lines.end() - kKeptLines / 2);
      }
    }
  }
  if (!ending) return std::nullopt;
  member.launch.reset();
  if (member.agent) return Lose(host, *ending);
  if (gathered_) return std::nullopt;
  member.last_lines.push_back("(" + *ending + ")");
  throw RunFailed("cannot start Lionet on host {}: {}", member.host.name,
                  Join({member.last_lines.begin(), member.last_lines.end()}, " "));
}

// The pauses grow, so that a host which comes and goes disturbs the job ever less.
void Agents::Relaunch(Member& member) {
  constexpr double kLongestPause = 600;
  const double waited = member.since_try.seconds();
  if (member.launch && waited > site_.launch_timeout_seconds) member.launch.reset();
  if (member.launch || waited < member.retry_seconds) return;
  member.retry_seconds = std::min(2 * member.retry_seconds, kLongestPause);
  member.since_try = {};
  member.launch = std::make_unique<lionet::Launch>(member.command, hub_.key().ToText());
}

std::optional<Agents::News> Agents::Poll() {
  if (since_look_.seconds() < 0.01) return std::nullopt;  // The caller comes after every message.
  while (const std::optional<AgentHub::News> news = hub_.Receive()) {
    const wire::AgentMessage& message = news->message;
    const auto known = std::ranges::find(members_, std::optional(news->agent), &Member::agent);
    const auto host = static_cast<size_t>(known - members_.begin());
    if (message.has_join()) {
      if (const auto admitted = Admit(news->agent, message.join())) return News{*admitted, message};
    } else if (host < size()) {  // Else one that was turned away.
      return message.has_left() ? Lose(host, message.left()) : News{host, message};
    }
  }
  for (size_t host = 0; host < size(); ++host) {
    Member& member = members_[host];
    if (member.launch) {
      if (std::optional<News> news = WatchLauncher(host)) return news;
    }
    if (gathered_ && !member.agent && !member.command.empty()) Relaunch(member);
  }
  since_look_ = {};
  return std::nullopt;
}

}  // namespace lionet
