#include "train/process.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>
#include <tuple>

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

// Waits for one. Nothing if the input holds anything else.
std::optional<wire::Ticket> ReadTicket(int descriptor) {
  google::protobuf::io::FileInputStream input(descriptor);
  wire::Ticket ticket;
  if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(&ticket, &input, nullptr) ||
      !ticket.has_driver()) {
    return std::nullopt;
  }
  return ticket;
}

// It moves the pipe out of the reach of plug-ins and child processes. The signal does nothing but
// to end a wait for messages.
NextTicket WatchForTickets() {
  const int pipe = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (pipe < 0 || std::freopen("/dev/null", "r", stdin) == nullptr) {
    throw RunFailed("cannot set standard input aside");
  }
  std::signal(SIGIO, [](int /*signal*/) {});
  fcntl(pipe, F_SETOWN, getpid());
  fcntl(pipe, F_SETFL, O_ASYNC);
  return [pipe] {
    int bytes = 0;
    return ioctl(pipe, FIONREAD, &bytes) == 0 && bytes > 0 ? ReadTicket(pipe) : std::nullopt;
  };
}

// Opens a device once for all the roles that a process has in turn. A back end holds on to the
// kernels that it has compiled and tuned.
class KeptBackend {
 public:
  std::shared_ptr<Backend> Open(const DeviceInfo& device, const BackendOptions& options) {
    const Key key(DeviceId(device), options.precision, options.deterministic, options.threads);
    if (!backend_ || key != key_) {
      backend_.reset();  // Two need not fit.
      backend_ = OpenDevice(device, options);
      key_ = key;
    }
    return backend_;
  }

 private:
  using Key = std::tuple<std::string, Precision, bool, int>;

  Key key_;
  std::shared_ptr<Backend> backend_;
};

// A process's time under one ticket.
class Tenure {
 public:
  Tenure(const wire::Ticket& ticket, const NextTicket& next_ticket, const OpenTransport& open,
         std::atomic<bool>& terminated)
      : number_(ticket.number()),
        incarnation_(ticket.incarnation()),
        next_ticket_(next_ticket),
        terminated_(terminated),
        endpoint_(ticket, open) {
    endpoint_.Connect(kDriver, ticket.driver());
  }

  // True if the driver has said to exit. Otherwise the process has failed, or has a next ticket.
  bool Serve(KeptBackend& backend) {
    try {
      FaultPoint("start");
      wire::Control hello;
      *hello.mutable_hello()->mutable_address() = endpoint_.Listen();
      Tell(hello);
      const wire::Setup setup = AwaitSetup();
      for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
      roles_.emplace(
          number_, setup, setup.turn(), endpoint_, [this] { LookAround(); },
          std::bind_front(&KeptBackend::Open, &backend));
      roles_->Run(setup, [this](const Error& error) { Report(error); });
      return true;
    } catch (const Reseated&) {
      return false;
    } catch (...) {
      // A fresh link, in case that one is the trouble.
      endpoint_.OpenGeneration(endpoint_.generation());
      Report(CurrentError());
    }
    AwaitEnd();
    return false;
  }

  // The next ticket, if one has come, and the device is fit for it. The device is idle afterwards.
  std::optional<wire::Ticket> Leave() {
    try {
      if (next_ && roles_) roles_->Halt();
    } catch (const Error& error) {
      LOG(ERROR) << error.what();
      return std::nullopt;
    }
    return next_;
  }

 private:
  // What is thrown, through whatever the process is doing, when the next ticket comes.
  struct Reseated {};

  void Tell(const wire::Control& control) {
    wire::Header header;
    *header.mutable_control() = control;
    header.mutable_control()->set_incarnation(incarnation_);
    endpoint_.Send(kDriver, header);
  }

  void Report(const Error& error) {
    LOG(ERROR) << error.what();
    wire::Control control;
    control.mutable_failure()->set_kind(static_cast<int>(error.kind()));
    control.mutable_failure()->set_message(error.what());
    Tell(control);
  }

  bool TicketComes() { return !next_ && (next_ = next_ticket_()).has_value(); }

  void LookAround() {
    if (TicketComes()) throw Reseated{};
    if (next_ || !terminated_.exchange(false)) return;
    wire::Control control;
    control.set_terminated(true);
    Tell(control);
  }

  // For a process that has no roles, and so holds no state.
  void AnswerHalt() {
    wire::Header header;
    header.mutable_committed();
    endpoint_.Send(kDriver, header);
  }

  wire::Setup AwaitSetup() {
    while (!TicketComes()) {
      const std::optional<Message> message = endpoint_.Receive(std::chrono::seconds(1));
      if (!message) continue;
      if (message->header.control().has_setup()) return message->header.control().setup();
      AnswerHalt();  // The message can be nothing else.
    }
    throw Reseated{};
  }

  // To exit at once could lose the message of a failure. The driver ends this process once it has
  // that. But the failure may only be that the driver has closed its links, and a ticket follows.
  void AwaitEnd() {
    constexpr double kGraceSeconds = 10;
    for (const Stopwatch watch; watch.seconds() < kGraceSeconds && !TicketComes();) {
      try {
        const std::optional<Message> message = endpoint_.Receive(std::chrono::milliseconds(100));
        if (message && message->header.order().kind() == wire::Order::kHalt) AnswerHalt();
      } catch (const LinkFailed& failure) {
        LOG(ERROR) << failure.what();
      }
    }
  }

  int number_;
  int incarnation_;
  const NextTicket& next_ticket_;
  std::atomic<bool>& terminated_;
  std::optional<wire::Ticket> next_;
  std::optional<Roles> roles_;  // It outlives the endpoint, whose frames may borrow its memory.
  Endpoint endpoint_;
};

}  // namespace

int RunProcess() {
  const std::optional<wire::Ticket> ticket =
      isatty(STDIN_FILENO) != 0 ? std::nullopt : ReadTicket(STDIN_FILENO);
  if (!ticket) throw BadInput("`lionet process` is for Lionet's own use; see `lionet --help`");
  LeaveSignalsToDriver();
  KeepFreedFrames();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // It is a pipe, and a plug-in may print to it.
  return ServeDriver(*ticket, WatchForTickets(), OpenZmqTransport, got_sigterm);
}

int ServeDriver(wire::Ticket ticket, const NextTicket& next_ticket, const OpenTransport& open,
                std::atomic<bool>& terminated) {
  for (KeptBackend backend;;) {
    Tenure tenure(ticket, next_ticket, open, terminated);
    if (tenure.Serve(backend)) return 0;
    const std::optional<wire::Ticket> next = tenure.Leave();
    if (!next) return 1;
    ticket = *next;
  }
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
