// Where a job's processes run. It deals them to hosts, gives them their keys, and starts them: on
// this host itself, and on others through their agents. Hosts may come and go.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/control.pb.h"
#include "comm/keys.h"
#include "job/site.h"
#include "launch/local_processes.h"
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
  int incarnation = 0;                   // That of the process last started there.
  int predecessor = 0;                   // That of a living process which is to move here.
  int64_t pid = 0;
  bool lost = false;  // With its host.
};

// Destroying it ends every process.
class Hosts {
 public:
  struct Event {
    enum class Kind { kStarted, kEnded, kHostLost, kHostCame };
    Kind kind = Kind::kStarted;
    int subject = 0;  // A process, or a host.
    wire::Ended ended{};
    std::string reason{};  // For a host's loss.
  };

  // Returns when every host has answered. If others take part, or may join, and `workspace` is not
  // empty, the key file for `lionet join` is written there.
  Hosts(const RunOptions& options, int workers, int servers, const std::filesystem::path& workspace,
        std::unique_ptr<Spawner> spawner);
  ~Hosts();

  const std::vector<Seat>& seats() const { return seats_; }
  bool IsOneHost() const { return agents_ == nullptr; }
  std::string HostName(int host) const;
  // For the driver's own endpoint, or a process's.
  wire::Ticket TicketOf(int process) const;

  // Starts these processes, each in place of any earlier one. If they are all, no other is left.
  // `common` is merged into each ticket.
  void Start(const std::vector<int>& processes, const wire::Ticket& common, double freeze_seconds);
  // Never waits.
  std::optional<Event> Poll();

  // How many workers the hosts that stay have room for.
  int Capacity() const;
  // Whether a process is on a host that is lost or leaving, or has no room for it while others do.
  bool NeedsAssignment() const;
  // Lets the leaving hosts go, and seats the job anew, with new keys. A server stays on its host if
  // that stays. The `living` processes take the seats of their kind on their hosts, as far as
  // there are any. There must be capacity, and all must be started next.
  void AssignHosts(int workers, const std::set<int>& living);
  void Release(int host, const std::string& error);
  void ReleaseLeavers();

  double join_timeout_seconds() const { return site_.join_timeout_seconds; }
  std::string JoinCommand() const;
  void MarkSuccess();

 private:
  struct Room {
    int workers = 0;  // Its slots.
    bool present = true;
    bool leaving = false;

    bool stays() const { return present && !leaving; }
  };

  std::vector<int> GatherHosts(const LaunchPlan& plan, const std::vector<int>& slots,
                               const std::filesystem::path& workspace, bool open);
  void SeatAll(const std::vector<int>& host_of_process, int workers);
  void Order(int host, const wire::Start& order);
  std::string IpOf(int host) const;
  std::optional<Event> Interpret(int host, const wire::AgentMessage& news);
  void Vacate(int host);

  SiteSettings site_ = ReadSiteSettings();
  std::string program_;
  std::optional<std::string> own_devices_;
  std::vector<Room> rooms_;  // By host.
  std::vector<Seat> seats_;
  int workers_ = 0;
  int incarnations_ = 0;
  std::vector<KeyPair> keys_;  // The driver's, then each process's. None on one host.
  std::unique_ptr<Agents> agents_;
  std::optional<LocalProcesses> local_;
};

}  // namespace lionet
