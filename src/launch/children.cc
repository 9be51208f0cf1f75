#include "launch/children.h"

#include <fcntl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/fail.h"
#include "base/signals.h"
#include "launch/console.h"
#include "launch/host_file.h"

namespace lionet {
namespace {

// libgomp and OpenBLAS read these only as they load. An OpenMP thread's default spin costs
// milliseconds a kernel on a core that it shares.
std::vector<std::string> Environment(bool for_computing) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  // These would bind all of a host's workers to the same few cores.
  std::erase_if(entries, [&](const std::string& entry) {
    return for_computing &&
           (entry.starts_with("OMP_PROC_BIND=") || entry.starts_with("OMP_PLACES=") ||
            entry.starts_with("GOMP_CPU_AFFINITY="));
  });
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

// Its length, and then its bytes.
std::string Delimited(const wire::Ticket& ticket) {
  std::ostringstream text;
  google::protobuf::util::SerializeDelimitedToOstream(ticket, &text);
  return text.str();
}

// Not posix_spawn, which cannot ask for a signal at the parent's death.
pid_t Start(std::vector<std::string> arguments, const Pipe& given, int output, int errors,
            bool detached) {
  std::vector<std::string> environment = Environment(!detached);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kStopSignals) {
    if (!detached) sigaddset(&blocked, signal);
  }
  // For the reason why exec failed. Not shared memory, as qemu-user makes a fork of vfork.
  Pipe failure;
  const pid_t parent = getpid();

  // Until its exec the child shares this memory, so no handler may run in it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions): see above.
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, detached ? SIGTERM : SIGKILL);
    if (getppid() != parent) _exit(1);  // It died before that call.
    dup2(given.reader(), STDIN_FILENO);
    fcntl(STDIN_FILENO, F_SETFD, 0);  // In case the two are one, as when the parent has none.
    dup2(output, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    if (detached) {
      setsid();
      signal(SIGTERM, SIG_DFL);
    }
    sigprocmask(SIG_SETMASK, &blocked, nullptr);
    execvpe(argv[0], argv.data(), envp.data());
    const int reason = errno;
    _exit(write(failure.writer(), &reason, sizeof reason) < 0 ? 2 : 1);
  }
  int error = pid < 0 ? errno : 0;
  failure.CloseWriter();
  if (read(failure.reader(), &error, sizeof error) < 0) error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) return pid;
  if (pid > 0) waitpid(pid, nullptr, 0);
  throw RunFailed("cannot start {}: {}", arguments[0], std::strerror(error));
}

}  // namespace

int Spawner::Capacity() const { return kMaxSlots; }

Pipe::Pipe() {
  if (pipe2(ends_.data(), O_CLOEXEC) != 0) {
    throw RunFailed("cannot make a pipe: {}", std::strerror(errno));
  }
}

Pipe::~Pipe() { std::ranges::for_each(ends_, close); }

void Pipe::CloseWriter() { close(std::exchange(ends_[1], -1)); }

void Pipe::Fill(const std::string& text) const {
  if (fcntl(writer(), F_SETPIPE_SZ, static_cast<int>(text.size())) < 0 ||
      write(writer(), text.data(), text.size()) != std::ssize(text)) {
    throw RunFailed("cannot fill a pipe: {}", std::strerror(errno));
  }
}

std::string Pipe::Drain() const {
  int bytes = 0;
  if (ioctl(reader(), FIONREAD, &bytes) != 0 || bytes == 0) return "";
  std::string text(bytes, '\0');
  text.resize(std::max<ssize_t>(0, read(reader(), text.data(), text.size())));
  return text;
}

// One that hangs in the kernel, as on a dead mount, is left to die when it can.
Children::~Children() {
  constexpr double kPatienceSeconds = 10;
  Signal(SIGKILL);
  for (const Stopwatch watch; !living_.empty() && watch.seconds() < kPatienceSeconds;) {
    if (!Reap(kPatienceSeconds)) Sleep(0.001);
  }
}

pid_t Children::Spawn(const std::vector<std::string>& arguments, const wire::Ticket& ticket) {
  auto input = std::make_unique<Pipe>();
  input->Fill(Delimited(ticket));
  const pid_t pid = Start(arguments, *input, pipes_[STDOUT_FILENO].writer(),
                          pipes_[STDERR_FILENO].writer(), false);
  living_[pid] = {std::move(input)};
  return pid;
}

void Children::Reseat(pid_t pid, const wire::Ticket& ticket) {
  living_.at(pid).input->Fill(Delimited(ticket));
}

void Children::SpawnDetached(const std::vector<std::string>& arguments, const std::string& input,
                             const Pipe& output) {
  Pipe given;
  given.Fill(input);
  given.CloseWriter();
  living_[Start(arguments, given, output.writer(), output.writer(), true)] = {};
}

void Children::Kill(pid_t pid) { kill(pid, SIGKILL); }

void Children::ForwardOutput() const {
  for (const auto& [descriptor, pipe] : pipes_) {
    if (std::string text = pipe.Drain(); !text.empty()) PrintTo(descriptor, std::move(text));
  }
}

std::optional<Children::Ending> Children::Reap(double freeze_seconds) {
  ForwardOutput();
  for (auto& [pid, child] : living_) {
    int status = 0;
    if (waitpid(pid, &status, WNOHANG | WUNTRACED | WCONTINUED) == 0) {
      if (child.stopped && child.stopped->Seconds() > freeze_seconds) {
        child.frozen = kill(pid, SIGKILL) == 0;
      }
    } else if (WIFSTOPPED(status)) {
      child.stopped.emplace();
    } else if (WIFCONTINUED(status)) {
      child.stopped.reset();
    } else {
      const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
      Ending ending{pid};
      ending.ended.set_clean(status == 0);
      ending.ended.set_killed(signal == SIGKILL);
      ending.ended.set_how(
          child.frozen  ? fmt::format("was frozen for {:g} s", freeze_seconds)
          : signal != 0 ? fmt::format("was killed by signal {} ({})", signal, strsignal(signal))
                        : fmt::format("exited with status {}", WEXITSTATUS(status)));
      living_.erase(ending.pid);
      ForwardOutput();
      return ending;
    }
  }
  return std::nullopt;
}

void Children::Signal(int signal) const {
  for (const auto& child : living_) kill(child.first, signal);
}

}  // namespace lionet
