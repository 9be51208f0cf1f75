// `lionet selftest`: compares every op of a device with the CPU, and prints a report for a bug.
#include "cli/selftest.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/build_info.h"
#include "base/fail.h"
#include "base/text.h"
#include "cli/command.h"

namespace lionet::selftest {
namespace {

constexpr int kDefaultTimeout = 120;

// The cases of the named ops, or of all if there are none. Throws on an unknown name.
std::vector<const OpCase*> SelectCases(const std::vector<std::string>& ops) {
  std::vector<const OpCase*> cases;
  std::vector<std::string> known;
  for (const OpCase& op_case : OpCases()) {
    const std::string name(OpName(op_case.op));
    if (known.empty() || known.back() != name) known.push_back(name);
    if (ops.empty() || std::ranges::count(ops, name) > 0) cases.push_back(&op_case);
  }
  for (const std::string& op : ops) {
    if (std::ranges::count(known, op) > 0) continue;
    throw BadInput("there is no op '{}'.{} The ops are {}", op, Suggestion(op, known), Join(known));
  }
  return cases;
}

// A process that runs cases. A bare fork is safe, as this one has opened no device and no socket.
class Child {
 public:
  Child(const Settings& settings, std::span<const OpCase* const> cases) {
    std::array<int, 2> ends = {};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunFailed("no pipe: {}", std::strerror(errno));
    std::fflush(stdout);
    pid_ = fork();
    if (pid_ < 0) throw RunFailed("cannot start a child process: {}", std::strerror(errno));
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(STDERR_FILENO, STDOUT_FILENO);
      std::exit(RunCases(settings, cases, ends[1]));
    }
    close(ends[1]);
    channel_ = ends[0];
  }
  ~Child() {
    close(channel_);
    Stop();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // The next message; empty if the child has ended or has been silent for `timeout` seconds.
  std::string Receive(int timeout = kDefaultTimeout) {
    std::string message;
    for (;;) {
      pollfd channel = {channel_, POLLIN, 0};
      if (poll(&channel, 1, timeout * 1000) == 0) silence_ = timeout;
      char byte = 0;
      if (silence_ > 0 || read(channel_, &byte, 1) != 1) return "";
      if (byte == '\0') return message;
      message += byte;
    }
  }

  // Once Receive has given nothing: how the child ended.
  std::string Fate() {
    Stop();
    if (silence_ > 0) return fmt::format("hung: no answer in {} s", silence_);
    if (WIFSIGNALED(status_)) return fmt::format("crashed: {}", strsignal(WTERMSIG(status_)));
    return fmt::format("exited with status {}", WEXITSTATUS(status_));
  }

  bool succeeded() const { return status_ == 0; }
  // Whether the child said for itself, on standard error, that the request was bad.
  bool refused() const {
    return WIFEXITED(status_) && WEXITSTATUS(status_) == static_cast<int>(Error::Kind::kBadInput);
  }

 private:
  // A child that is already exiting keeps its own status.
  void Stop() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, &status_, 0);
    pid_ = 0;
  }

  pid_t pid_ = 0;
  int channel_ = -1;
  int status_ = 0;
  int silence_ = 0;  // The seconds after which it was given up, if it was.
};

// Prints a line an op as its cases end, with a line under it for each that failed.
class Report {
 public:
  explicit Report(std::vector<const OpCase*> cases) : cases_(std::move(cases)) {}

  size_t done() const { return done_; }
  std::span<const OpCase* const> rest() const { return std::span(cases_).subspan(done_); }
  bool complete() const { return done_ == cases_.size(); }

  // Of the next case; `fault` is empty if it passed.
  void Add(std::string fault) {
    const OpCase& op_case = *cases_[done_++];
    const std::string title = op_case.Title() + ": ";
    if (fault.starts_with(title)) fault.erase(0, title.size());
    if (!fault.empty()) faults_.push_back(fmt::format("        {}: {}\n", op_case.name, fault));
    if (!complete() && cases_[done_]->op.index() == op_case.op.index()) return;
    const size_t count = done_ - op_start_;
    fmt::print("{}  {:<15} {} of {}\n{}", faults_.empty() ? "PASS" : "FAIL", OpName(op_case.op),
               count - faults_.size(), count, Join(faults_, ""));
    std::fflush(stdout);
    failed_ += faults_.size();
    faults_.clear();
    op_start_ = done_;
  }

  // Returns the exit status.
  int Finish(const std::string& other_fault) const {
    const bool passed = failed_ == 0 && other_fault.empty();
    if (!other_fault.empty()) fmt::print("FAIL  {}\n", other_fault);
    fmt::print("\n{}: {} of {} cases agree with the CPU\n", passed ? "PASS" : "FAIL",
               done_ - failed_ - faults_.size(), cases_.size());
    return passed ? 0 : 1;
  }

 private:
  std::vector<const OpCase*> cases_;
  size_t done_ = 0;
  size_t op_start_ = 0;
  size_t failed_ = 0;
  std::vector<std::string> faults_;  // Of the op in hand.
};

int Run(const Settings& settings) {
  const int timeout = settings.timeout.value_or(kDefaultTimeout);
  Report report(SelectCases(settings.ops));
  while (!report.complete()) {
    Child child(settings, report.rest());
    const std::string opened = child.Receive();
    const std::string fate = opened.empty() ? child.Fate() : "";
    if (child.refused()) return static_cast<int>(Error::Kind::kBadInput);
    if (report.done() == 0) {
      utsname system = {};
      uname(&system);
      fmt::print("Lionet {} on {} {} {}\n{}\n", Version(), system.sysname, system.release,
                 system.machine, opened.empty() ? "" : opened.substr(1));
    }
    if (opened.empty()) return report.Finish("while opening the device, the process " + fate);

    std::string message;
    while (!report.complete() && (message = child.Receive(timeout)).starts_with(kPassed))
      report.Add("");
    if (report.complete()) {
      child.Receive();
      const std::string end = child.Fate();
      if (!child.succeeded()) return report.Finish("while closing the device, the process " + end);
    } else {
      report.Add(message.empty() ? "the process " + child.Fate() : message.substr(1));
    }
  }
  return report.Finish("");
}

std::function<int()> Define(Options& options) {
  const auto settings = std::make_shared<Settings>();
  options.Text("--device", settings->device, "cpu, cuda[:N], opencl[:N] or auto (the default)");
  options.Text("--precision", settings->precision, "fp32 (the default), bf16 or fp16");
  options.Repeated("--op", settings->ops, "Check only this op, as the report names it; repeatable");
  options.Integer("--timeout", settings->timeout, 1, 86400,
                  fmt::format("Seconds after which a case counts as hung ({})", kDefaultTimeout));
  return [settings] { return Run(*settings); };
}

const Registration<Command> kSelftest({"selftest"}, {"Check every op of a device against the CPU",
                                                     "lionet selftest --device opencl", Define});

}  // namespace
}  // namespace lionet::selftest
