#include "launch/launchers.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "comm/network.h"
#include "job/site.h"
#include "launch/slurm.h"

namespace lionet {
namespace {

Launcher ChooseLauncher(const RunOptions& options) {
  if (!options.launcher) {
    if (options.hostfile) return Launcher::kSsh;
    return OwnsSlurmAllocation() && !options.join ? Launcher::kSlurm : Launcher::kLocal;
  }
  const std::map<std::string, Launcher> launchers = {{"local", Launcher::kLocal},
                                                     {"ssh", Launcher::kSsh},
                                                     {"slurm", Launcher::kSlurm},
                                                     {"mpi", Launcher::kMpi}};
  if (const auto found = launchers.find(*options.launcher); found != launchers.end()) {
    return found->second;
  }
  throw BadInput("there is no launcher '{}'; use local, ssh, slurm or mpi, or else --join",
                 *options.launcher);
}

std::vector<Host> ListHosts(Launcher launcher, const std::optional<std::string>& hostfile) {
  if (launcher == Launcher::kLocal) {
    if (hostfile) throw BadInput("--launcher local runs on this host, so it takes no --hostfile");
    return {};
  }
  if (hostfile) {
    std::vector<Host> hosts = ReadHostFile(*hostfile);
    if (launcher != Launcher::kSsh) FindSlurmGres(hosts);
    return hosts;
  }
  if (launcher == Launcher::kSlurm || OwnsSlurmAllocation()) return SlurmHosts();
  if (const std::string nodes = Variable("PBS_NODEFILE"); !nodes.empty())
    return ReadHostFile(nodes);
  return ReadHostFile(ReadSiteSettings().folder / "hostfile");
}

// The first word that is not `env` or one of its settings.
std::string ProgramOf(const std::vector<std::string>& command) {
  const auto program = std::ranges::find_if(command, [](const std::string& word) {
    return word != "env" && word.find('=') == std::string::npos;
  });
  return program == command.end() ? command.at(0) : *program;
}

}  // namespace

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int LaunchPlan::Slots() const {
  int slots = joining_slots;
  for (const Host& host : hosts) slots += host.slots;
  return slots;
}

bool LaunchPlan::IsDriversHost(const Host& host) const {
  // A driver that Slurm did not start is outside the allocation, whichever host it is on.
  if (const std::string node = OwnSlurmNode(); launcher == Launcher::kSlurm || host.name == node) {
    return host.name == node;
  }
  const passwd* self = getpwuid(getuid());
  return (host.user.empty() || (self != nullptr && host.user == self->pw_name)) &&
         IsOwnHost(host.name);
}

LaunchPlan PlanLaunch(const RunOptions& options) {
  const Launcher launcher = ChooseLauncher(options);
  return {launcher, ListHosts(launcher, options.hostfile), options.join.value_or(0)};
}

std::vector<int> AssignSlots(int workers, int servers, int slots) {
  std::vector<int> dealt;
  for (const int count : {workers, servers}) {
    const int taken = static_cast<int>(dealt.size());
    for (int rank = 0; rank < count; ++rank) {
      dealt.push_back(taken + count <= slots ? taken + rank : int64_t{rank} * slots / count);
    }
  }
  return dealt;
}

std::vector<std::string> AfterProfile(const std::filesystem::path& profile,
                                      const std::vector<std::string>& command) {
  // The profile must neither eat the key nor, by `set --`, change the command. A leading ~/ in the
  // program's path is that host's home.
  std::vector<std::string> wrapped = {
      "bash", "-c",
      R"(lionet_command=("${1/#\~\//$HOME/}" "${@:2}"); [ ! -r "$0" ] || . "$0" </dev/null >&2; )"
      R"(exec "${lionet_command[@]}")",
      std::filesystem::absolute(profile)};
  wrapped.insert(wrapped.end(), command.begin(), command.end());
  return wrapped;
}

std::vector<std::string> OnHost(Launcher launcher, const Host& host,
                                const std::vector<std::string>& command) {
  const std::string login = host.user.empty() ? host.name : host.user + "@" + host.name;
  std::vector<std::string> words;
  if (launcher == Launcher::kSsh) {
    std::ranges::transform(command, std::back_inserter(words), ShellWord);
    // BatchMode fails where ssh would ask, for a password or about an unknown host key.
    return {"ssh",
            "-T",
            "-o",
            "BatchMode=yes",
            "-o",
            "ConnectTimeout=6",
            "--",
            login,
            "exec " + Join(words, " ")};
  }
  words = WithoutTaskShares();
  const std::vector<std::string> whole_node = WholeNodeOptions(host);
  if (launcher == Launcher::kSlurm) {
    words.insert(words.end(), {"srun", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1",
                               "--nodelist=" + host.name, "--cpu-bind=none", "--mpi=none",
                               "--job-name=lionet-agent"});
    words.insert(words.end(), whole_node.begin(), whole_node.end());
  } else {
    // In an allocation, mpirun calls srun with these options.
    words.insert(words.end(), {fmt::format("OMPI_MCA_plm_slurm_args={} {}", Join(whole_node, " "),
                                           Variable("OMPI_MCA_plm_slurm_args")),
                               "mpirun", "-n", "1", "--host", login, "--bind-to", "none"});
  }
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

Launch::Launch(const std::vector<std::string>& command, const std::string& input)
    : program_(ProgramOf(command)) {
  child_.SpawnDetached(command, input, output_);
}

std::vector<std::string> Launch::TakeLines() {
  const std::string text = output_.Drain();
  std::vector<std::string> lines;
  for (const char letter : ending_ ? text + '\n' : text) {
    if (letter != '\n' && letter != '\r') {
      unfinished_line_ += letter;
    } else if (!unfinished_line_.empty()) {
      lines.push_back(std::exchange(unfinished_line_, {}));
    }
  }
  return lines;
}

const std::optional<std::string>& Launch::Ending() {
  if (const auto ending = child_.Reap(HUGE_VAL)) ending_ = program_ + " " + ending->ended.how();
  return ending_;
}

void Launch::Terminate() const { child_.Signal(SIGTERM); }

}  // namespace lionet
