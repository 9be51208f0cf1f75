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
#include "driver/launchers.h"
#include "job/site.h"

namespace lionet {

// Destroying it ends the agents, which end their processes.
class Agents {
 public:
  struct News {
    size_t host = 0;
    wire::AgentMessage message;  // `started` or `ended`.
  };

  explicit Agents(SiteSettings site);
  Agents(const Agents&) = delete;
  Agents& operator=(const Agents&) = delete;
  ~Agents();

  // Writes join.key and join.address, which are removed at the end.
  void Publish(const std::filesystem::path& folder);
  void Launch(Launcher launcher, const Host& host, const std::string& default_program);
  // Until all launched hosts are there, and others have brought `joining_slots`.
  void AwaitAll(int joining_slots);

  // Hosts are numbered: the launched ones in order, then the others as they came.
  size_t size() const { return members_.size(); }
  const Host& host(size_t host) const { return members_.at(host).host; }
  const wire::Join& introduction(size_t host) const { return members_.at(host).join; }

  void Send(size_t host, const wire::AgentMessage& message);
  // Never waits. Throws, naming the host, if one is lost.
  std::optional<News> Poll();
  // Has the agents told that the job ended well.
  void MarkSuccess() { farewell_.clear(); }

 private:
  struct Member {
    Host host;
    std::unique_ptr<lionet::Launch> launch{};
    std::deque<std::string> last_lines{};  // Of the launcher's output before the agent joined.
    std::optional<int> agent{};            // The hub's number, while the agent is there.
    wire::Join join{};
  };

  void Admit(int agent, const wire::Join& join);
  void Dismiss(int agent, const std::string& error);
  void WatchLauncher(Member& member);
  std::vector<std::string> Missing() const;

  SiteSettings site_;
  std::vector<std::string> ips_;
  AgentHub hub_;
  std::string address_;
  std::filesystem::path published_in_;
  std::vector<Member> members_;
  int open_slots_ = 0;
  Stopwatch since_look_;
  std::string farewell_ = "the job has ended early; its driver says why";
};

wire::PortRange PortsOf(const SiteSettings& site);

}  // namespace lionet
