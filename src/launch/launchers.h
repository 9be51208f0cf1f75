// Which hosts a job runs on, and the commands that start an agent on each.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launch/children.h"
#include "launch/host_file.h"
#include "lionet/run.h"

namespace lionet {

inline constexpr int kMaxProcesses = 4096;  // Over all hosts.

enum class Launcher { kLocal, kSsh, kSlurm, kMpi };

struct LaunchPlan {
  Launcher launcher = Launcher::kLocal;
  std::vector<Host> hosts{};  // None under kLocal.
  int joining_slots = 0;      // Those that `lionet join` is to bring.

  // 0 for a job on this host alone, which has no slots to go by.
  int Slots() const;
  // Whether the driver starts this host's processes itself.
  bool IsDriversHost(const Host& host) const;
};

// From --launcher, --hostfile and --join, and from a scheduler's environment.
LaunchPlan PlanLaunch(const RunOptions& options);

// The value of an environment variable, or "".
std::string Variable(const char* name);

// The slot of each process: workers, then servers. They take one each in order. Where slots are
// too few, each kind is spread evenly, with neighbouring ranks together.
std::vector<int> AssignSlots(int workers, int servers, int slots);

// A command that has bash read `profile`, if the host has that file, and then become `command`.
std::vector<std::string> AfterProfile(const std::filesystem::path& profile,
                                      const std::vector<std::string>& command);

// A command that runs `command` on `host`, word for word, and passes it its standard input.
std::vector<std::string> OnHost(Launcher launcher, const Host& host,
                                const std::vector<std::string>& command);

// A running ssh, srun or mpirun, with what it prints.
class Launch {
 public:
  Launch(const std::vector<std::string>& command, const std::string& input);

  // The whole lines that it has printed since the last call.
  std::vector<std::string> TakeLines();
  // Once it has ended: "ssh exited with status 255".
  const std::optional<std::string>& Ending();
  void Terminate() const;

 private:
  std::string program_;
  Pipe output_;
  Children child_;
  std::string unfinished_line_;
  std::optional<std::string> ending_;
};

}  // namespace lionet
