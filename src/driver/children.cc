#include "driver/children.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/fail.h"

namespace lionet {

Children::~Children() {
  for (const pid_t pid : pids_) {
    if (pid != 0) kill(pid, SIGKILL);
  }
  for (const pid_t pid : pids_) {
    while (pid != 0 && waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
}

pid_t Children::Spawn(const std::vector<std::string>& arguments) {
  std::vector<std::string> copies = arguments;
  std::vector<char*> argv;
  argv.reserve(copies.size() + 1);
  for (std::string& argument : copies) argv.push_back(argument.data());
  argv.push_back(nullptr);

  // A terminal sends Ctrl-C to the children too. They start with such signals blocked.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], nullptr, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw RunFailed("cannot start {}: {}", arguments[0], std::strerror(error));
  pids_.push_back(pid);
  return pid;
}

std::optional<Children::Ending> Children::Reap() {
  for (size_t child = 0; child < pids_.size(); ++child) {
    int status = 0;
    if (pids_[child] == 0 || waitpid(pids_[child], &status, WNOHANG) == 0) continue;
    pids_[child] = 0;
    if (WIFSIGNALED(status)) {
      return Ending{child, false,
                    fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                                strsignal(WTERMSIG(status)))};
    }
    return Ending{child, status == 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
  }
  return std::nullopt;
}

bool Children::AllEnded() const {
  return std::ranges::all_of(pids_, [](pid_t pid) { return pid == 0; });
}

void BindToParent(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);  // It died before that call.
  std::signal(SIGTERM, [](int signal) { kill(getppid(), signal); });
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
}

}  // namespace lionet
