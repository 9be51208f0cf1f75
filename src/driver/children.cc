#include "driver/children.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/fail.h"

namespace lionet {
namespace {

std::array<int, 2> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw RunFailed("cannot make a pipe: {}", std::strerror(errno));
  }
  return ends;
}

// A descriptor from which `text` and then its end can be read.
int FilledPipe(const std::string& text) {
  const std::array<int, 2> ends = MakePipe();
  const bool filled = fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(text.size())) >= 0 &&
                      write(ends[1], text.data(), text.size()) == std::ssize(text);
  const int error = errno;
  close(ends[1]);
  if (filled) return ends[0];
  close(ends[0]);
  throw RunFailed("cannot fill a pipe: {}", std::strerror(error));
}

// libgomp and OpenBLAS read these only as they load. An OpenMP thread's default spin costs
// milliseconds a kernel on a core that it shares.
std::vector<std::string> Environment(bool for_computing) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  const auto lacks = [&](const char* name) { return for_computing && getenv(name) == nullptr; };
  if (lacks("GOMP_SPINCOUNT") && lacks("OMP_WAIT_POLICY")) {
    entries.emplace_back("GOMP_SPINCOUNT=2000");
  }
  if (lacks("OPENBLAS_NUM_THREADS")) entries.emplace_back("OPENBLAS_NUM_THREADS=1");
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Not posix_spawn, which cannot ask for a signal at the parent's death. `output` < 0: not detached.
pid_t Start(std::vector<std::string> arguments, const std::string& input, int output) {
  std::vector<std::string> environment = Environment(output < 0);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (output < 0) sigaddset(&blocked, signal);
  }
  const int reader = FilledPipe(input);
  // For the reason why exec failed. Not shared memory, as qemu-user makes a fork of vfork.
  const std::array<int, 2> failure = MakePipe();
  const pid_t parent = getpid();

  // Until its exec the child shares this memory, so no handler may run in it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = vfork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, output < 0 ? SIGKILL : SIGTERM);
    if (getppid() != parent) _exit(1);  // It died before that call.
    dup2(reader, STDIN_FILENO);
    fcntl(STDIN_FILENO, F_SETFD, 0);  // In case the two are one, as when the parent has none.
    if (output >= 0) {
      setsid();
      dup2(output, STDOUT_FILENO);
      dup2(output, STDERR_FILENO);
      signal(SIGTERM, SIG_DFL);
    }
    sigprocmask(SIG_SETMASK, &blocked, nullptr);
    execvpe(argv[0], argv.data(), envp.data());
    const int reason = errno;
    _exit(write(failure[1], &reason, sizeof reason) < 0 ? 2 : 1);
  }
  int error = pid < 0 ? errno : 0;
  close(failure[1]);
  if (read(failure[0], &error, sizeof error) < 0) error = errno;
  close(failure[0]);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  close(reader);
  if (error == 0) return pid;
  if (pid > 0) waitpid(pid, nullptr, 0);
  throw RunFailed("cannot start {}: {}", arguments[0], std::strerror(error));
}

}  // namespace

Children::~Children() {
  Signal(SIGKILL);
  for (const pid_t pid : pids_) {
    while (pid != 0 && waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
}

pid_t Children::Spawn(const std::vector<std::string>& arguments, const std::string& input) {
  return pids_.emplace_back(Start(arguments, input, -1));
}

pid_t Children::SpawnDetached(const std::vector<std::string>& arguments, const std::string& input,
                              int output) {
  return pids_.emplace_back(Start(arguments, input, output));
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

void Children::Signal(int signal) const {
  for (const pid_t pid : pids_) {
    if (pid != 0) kill(pid, signal);
  }
}

void LeaveSignalsToParent() {
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGTERM, [](int signal) { kill(getppid(), signal); });
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
}

}  // namespace lionet
