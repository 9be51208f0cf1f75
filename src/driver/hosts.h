// Where a job's processes run. It deals them to hosts, gives them their keys, and starts them: on
// this host itself, and on others through their agents.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/control.pb.h"
#include "comm/keys.h"
#include "driver/children.h"
#include "job/site.h"
#include "lionet/run.h"

namespace lionet {

class Agents;
struct LaunchPlan;

// One process's place.
struct Seat {
  int host = 0;  // 0 is the driver's.
  std::string host_name{};
  std::optional<std::string> devices{};  // The host's own list, if it has one.
  int cores = 0;                         // The host's.
  int turn = 0;                          // How many processes of that host come before it.
  int64_t pid = 0;
};

// Destroying it ends every process.
class Hosts {
 public:
  // Returns when every host has answered. If there are others, and `workspace` is not empty, the
  // key file for `lionet join` is written there.
  Hosts(const RunOptions& options, int workers, int servers,
        const std::filesystem::path& workspace);
  ~Hosts();

  const std::vector<Seat>& seats() const { return seats_; }
  bool IsOneHost() const { return agents_ == nullptr; }
  // For the driver's own mailbox, or a process's.
  wire::Ticket TicketOf(int process) const;

  // Returns when every process has its pid.
  void Start(const wire::Address& driver, bool encrypt_tensors);

  // One process (`child` is its number) that has ended since the last call, if there is any.
  // Throws if a host is lost.
  std::optional<Children::Ending> Reap();
  bool AllEnded() const { return ended_ == seats_.size(); }
  void MarkSuccess();

 private:
  std::vector<int> GatherHosts(const LaunchPlan& plan, const std::vector<int>& slots,
                               const std::filesystem::path& workspace);
  std::string IpOf(int host) const;
  void HearAgents();

  SiteSettings site_ = ReadSiteSettings();
  std::string program_;
  bool reads_profile_ = false;
  std::optional<std::string> own_devices_;
  std::vector<Seat> seats_;
  std::vector<KeyPair> keys_;  // The driver's, then each process's. None on one host.
  std::unique_ptr<Agents> agents_;
  Children children_;
  std::vector<int> child_numbers_;
  std::vector<Children::Ending> remote_endings_;
  size_t ended_ = 0;
};

}  // namespace lionet
