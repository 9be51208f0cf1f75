// The processes that the driver, or an agent, starts on its own host.
#pragma once

#include <sys/types.h>

#include <array>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/awake_watch.h"

namespace lionet {

// Kills, and waits for, those that are still alive when it is destroyed. The kernel ends them if
// the thread that started them dies first.
class Children {
 public:
  struct Ending {
    pid_t pid = 0;
    bool clean = false;
    bool killed = false;  // By SIGKILL.
    std::string how;      // "exited with status 1", "was killed by signal 9 (Killed)"
  };

  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  // By exec, never a bare fork: ZeroMQ's, OpenMP's and CUDA's threads would not survive one.
  // `input` is all of its standard input, which is how secrets reach it. A terminal sends Ctrl-C to
  // children too, so it starts with the signals that stop a job blocked. What it prints passes
  // through Reap to this process's console, so a stalled or closed stream cannot hold or kill it.
  pid_t Spawn(const std::vector<std::string>& arguments, const std::string& input);

  // For another's program, such as ssh. It gets no terminal to prompt on or to be interrupted from,
  // writes to the descriptor `output`, and is sent SIGTERM if orphaned, so that it can tidy up.
  pid_t SpawnDetached(const std::vector<std::string>& arguments, const std::string& input,
                      int output);

  // One child that has ended since the last call, if there is any. One that has been stopped for
  // `freeze_seconds` is killed. Only the kernel's word counts, so a busy child is never in danger.
  std::optional<Ending> Reap(double freeze_seconds = std::numeric_limits<double>::infinity());
  bool AllEnded() const { return living_.empty(); }
  void Signal(int signal) const;

 private:
  struct Child {
    std::optional<AwakeWatch> stopped{};
    bool frozen = false;  // Whether it was killed for that.
  };

  void ForwardOutput() const;

  std::map<pid_t, Child> living_;
  std::map<int, std::array<int, 2>> pipes_;  // By the standard descriptor that each stands for.
};

}  // namespace lionet
