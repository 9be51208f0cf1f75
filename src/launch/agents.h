// The driver's side of a job's other hosts: it launches their agents, or waits for them to join,
// and watches them.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "comm/agent_link.h"
#include "job/site.h"
#include "launch/launchers.h"

namespace lionet {

// Destroying it ends the agents, which end their processes.
class Agents {
 public:
  struct News {
    size_t host = 0;
    wire::AgentMessage message;  // `join`, `started`, `ended`, `leave` or `left`.
  };

  explicit Agents(SiteSettings site);
  Agents(const Agents&) = delete;
  Agents& operator=(const Agents&) = delete;
  ~Agents();

  // Writes join.key and join.address, which are removed at the end.
  void Publish(const std::filesystem::path& folder);
  std::string JoinCommand() const;
  void Launch(Launcher launcher, const Host& host, const std::string& default_program);
  // Until all launched hosts are there, and others have brought `joining_slots`. Until then,
  // the loss of a host throws. Afterwards any host may join, and a lost one is launched again.
  void AwaitAll(int joining_slots);

  // Hosts are numbered: the launched ones in order, then the others as they came.
  size_t size() const { return members_.size(); }
  const Host& host(size_t host) const { return members_.at(host).host; }
  const wire::Join& introduction(size_t host) const { return members_.at(host).join; }

  void Send(size_t host, const wire::AgentMessage& message);
  // For good. `error` is what its agent is to fail with, if anything.
  void Release(size_t host, const std::string& error);
  // Never waits.
  std::optional<News> Poll();
  // Has the agents told that the job ended well.
  void MarkSuccess() { farewell_.clear(); }

 private:
  struct Member {
    Host host;
    std::vector<std::string> command{};  // What launches it, unless it joined or was released.
    std::unique_ptr<lionet::Launch> launch{};
    Stopwatch since_try{};                 // Since it was launched, or lost.
    double retry_seconds = 1;              // It doubles with each launch.
    std::deque<std::string> last_lines{};  // Of the launcher's output before the agent joined.
    std::optional<int> agent{};            // The hub's number, while the agent is there.
    wire::Join join{};
  };

  // The host, unless it is turned away.
  std::optional<size_t> Admit(int agent, const wire::Join& join);
  News Lose(size_t host, const std::string& reason);
  void Dismiss(std::optional<int> agent, const std::string& error);
  std::optional<News> WatchLauncher(size_t host);
  void Relaunch(Member& member);
  std::vector<std::string> Missing() const;

  SiteSettings site_;
  std::vector<std::string> ips_;
  AgentHub hub_;
  std::string address_;
  std::filesystem::path published_in_;
  std::vector<Member> members_;
  int open_slots_ = 0;
  bool gathered_ = false;
  Stopwatch since_look_;
  std::string farewell_ = "the job has ended early; its driver says why";
};

wire::PortRange PortsOf(const SiteSettings& site);

}  // namespace lionet
