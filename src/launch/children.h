// The processes that the driver, or an agent, starts on its own host.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "comm/agent.pb.h"

namespace lionet {

// Starts, kills and reaps a job's processes on one host. Destroying it ends those that are left.
class Spawner {
 public:
  struct Ending {
    pid_t pid = 0;
    wire::Ended ended{};  // Without its incarnation.
  };

  virtual ~Spawner() = default;
  // Tickets hold secrets, so they reach a process on its standard input.
  virtual pid_t Spawn(const std::vector<std::string>& arguments, const wire::Ticket& ticket) = 0;
  // For a process that has read the ticket before.
  virtual void Reseat(pid_t pid, const wire::Ticket& ticket) = 0;
  virtual void Kill(pid_t pid) = 0;
  // One process that has ended since the last call, if there is any. One that has been stopped for
  // `freeze_seconds` is killed.
  virtual std::optional<Ending> Reap(double freeze_seconds) = 0;
  // How many workers the host has room for, where that can change. Only a simulated host's does.
  virtual std::optional<int> Room() const { return std::nullopt; }
  // The most processes that it may run at once.
  virtual int Capacity() const;
};

class Pipe {
 public:
  Pipe();
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe();

  int reader() const { return ends_[0]; }
  int writer() const { return ends_[1]; }
  void CloseWriter();
  // For an empty pipe, which grows to hold the text. So it never waits.
  void Fill(const std::string& text) const;
  // What has been written and not yet read. It never waits.
  std::string Drain() const;

 private:
  std::array<int, 2> ends_{};
};

// The operating system's processes. The kernel ends them if the thread that started them dies.
class Children : public Spawner {
 public:
  ~Children() override;

  // By exec, never a bare fork: ZeroMQ's, OpenMP's and CUDA's threads would not survive one. A
  // terminal sends Ctrl-C to children too, so it starts with the signals that stop a job blocked.
  // What it prints passes through Reap to this process's console, so a stalled or closed stream
  // cannot hold or kill it.
  pid_t Spawn(const std::vector<std::string>& arguments, const wire::Ticket& ticket) override;
  void Reseat(pid_t pid, const wire::Ticket& ticket) override;
  // For another's program, such as ssh. It gets no terminal to prompt on or to be interrupted from,
  // writes to `output`, and is sent SIGTERM if orphaned, so that it can tidy up.
  void SpawnDetached(const std::vector<std::string>& arguments, const std::string& input,
                     const Pipe& output);

  void Kill(pid_t pid) override;
  // Only the kernel's word counts, so a busy child is never in danger.
  std::optional<Ending> Reap(double freeze_seconds) override;
  void Signal(int signal) const;

 private:
  struct Child {
    std::unique_ptr<Pipe> input{};  // Both ends stay open, so a write cannot raise SIGPIPE.
    std::optional<AwakeWatch> stopped{};
    bool frozen = false;  // Whether it was killed for that.
  };

  void ForwardOutput() const;

  std::map<pid_t, Child> living_;
  std::map<int, Pipe> pipes_;  // By the standard descriptor that each stands for.
};

}  // namespace lionet
