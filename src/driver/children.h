// The processes that the driver starts on its own host.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace lionet {

// Kills, and waits for, those that are still alive when it is destroyed.
class Children {
 public:
  struct Ending {
    size_t child = 0;
    bool clean = false;
    std::string how;  // "exited with status 1", "was killed by signal 9 (Killed)"
  };

  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  // By exec, never a bare fork: ZeroMQ's, OpenMP's and CUDA's threads would not survive one.
  pid_t Spawn(const std::vector<std::string>& arguments);

  // One child that has ended since the last call, if there is any.
  std::optional<Ending> Reap();
  bool AllEnded() const;

 private:
  std::vector<pid_t> pids_;  // 0 once reaped.
};

// The first thing that a child does. From then on the kernel kills it when its parent dies, and
// signals that ask the job to stop are left to the parent, which saves a checkpoint first.
void BindToParent(pid_t parent);

}  // namespace lionet
