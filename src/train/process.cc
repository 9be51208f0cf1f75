#include "train/process.h"

#include <glog/logging.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>

#include "base/fail.h"
#include "base/fault_point.h"
#include "base/logging.h"
#include "base/plugins.h"
#include "base/signals.h"
#include "base/stopwatch.h"
#include "job/site.h"
#include "train/roles.h"

namespace lionet {
namespace {

// ZeroMQ allocates each frame that arrives. Left to itself, malloc gives that memory back to the
// system, and faulting it in again takes a tenth of the step of a net with many weights.
void KeepFreedFrames() {
  constexpr int kFrameBytes = kFrameFloats * sizeof(float);
  mallopt(M_MMAP_THRESHOLD, 2 * kFrameBytes);
  mallopt(M_TRIM_THRESHOLD, 32 * kFrameBytes);
}

// A signal's handler has nowhere else to leave word.
std::atomic<bool> got_sigterm = false;
std::atomic<pid_t> parent = 0;

// A terminal or a scheduler signals all of a job's processes at once, and they must live to save a
// checkpoint. So the driver decides: SIGTERM to one process alone has it replaced. A limit on CPU
// time strikes only the process that computes, which passes that signal on.
void LeaveSignalsToDriver() {
  parent = getppid();
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : kStopSignals) {
    sigaddset(&blocked, signal);
    if (signal != SIGTERM && signal != SIGXCPU) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGTERM, [](int /*signal*/) { got_sigterm = true; });
  std::signal(SIGXCPU, [](int signal) { kill(parent, signal); });
  sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
}

// For a process that has no roles, and so holds no state.
void AnswerHalt(Endpoint& endpoint) {
  wire::Header header;
  header.mutable_committed();
  endpoint.Send(kDriver, header);
}

wire::Setup AwaitSetup(Endpoint& endpoint) {
  for (;;) {
    const std::optional<Message> message = endpoint.Receive(std::chrono::seconds(1));
    if (!message) continue;
    if (message->header.control().has_setup()) return message->header.control().setup();
    AnswerHalt(endpoint);  // The message can be nothing else.
  }
}

// To exit at once could lose the message of a failure. The driver ends this process once it has
// that.
void AwaitEnd(Endpoint& endpoint) {
  constexpr double kGraceSeconds = 10;
  for (const Stopwatch watch; watch.seconds() < kGraceSeconds;) {
    try {
      const std::optional<Message> message = endpoint.Receive(std::chrono::milliseconds(100));
      if (message && message->header.order().kind() == wire::Order::kHalt) AnswerHalt(endpoint);
    } catch (const LinkFailed& failure) {
      LOG(ERROR) << failure.what();
    }
  }
}

}  // namespace

int RunProcess(const wire::Ticket& ticket) {
  LeaveSignalsToDriver();
  KeepFreedFrames();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // It is a pipe, and a plug-in may print to it.
  return ServeDriver(ticket, OpenZmqTransport, got_sigterm);
}

int ServeDriver(const wire::Ticket& ticket, const OpenTransport& open,
                std::atomic<bool>& terminated) {
  std::optional<Roles> roles;  // It outlives the endpoint, whose frames may borrow its memory.
  Endpoint endpoint(ticket, open);
  endpoint.Connect(kDriver, ticket.driver());
  wire::Header header;
  wire::Control& control = *header.mutable_control();
  control.set_incarnation(ticket.incarnation());
  const auto report = [&](const Error& error) {
    LOG(ERROR) << error.what();
    control.mutable_failure()->set_kind(static_cast<int>(error.kind()));
    control.mutable_failure()->set_message(error.what());
    endpoint.Send(kDriver, header);
  };
  try {
    FaultPoint("start");
    *control.mutable_hello()->mutable_address() = endpoint.Listen();
    endpoint.Send(kDriver, header);
    const wire::Setup setup = AwaitSetup(endpoint);
    for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
    roles.emplace(ticket.number(), setup, setup.turn(), endpoint, [&] {
      if (!terminated.exchange(false)) return;
      control.set_terminated(true);
      endpoint.Send(kDriver, header);
    });
    roles->Run(setup, report);
    return 0;
  } catch (...) {
    // A fresh link, in case that one is the trouble.
    endpoint.OpenGeneration(endpoint.generation());
    report(CurrentError());
  }
  AwaitEnd(endpoint);
  return 1;
}

void StartProcessLog(const std::filesystem::path& path) {
  for (const std::filesystem::path& folder :
       {path.parent_path(), ReadSiteSettings().state_folder / "log"}) {
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    if (access(folder.c_str(), W_OK) == 0) return StartLog(folder / path.filename());
  }
}

}  // namespace lionet
