#include "train/process.h"

#include <glog/logging.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/fault_point.h"
#include "base/logging.h"
#include "base/plugins.h"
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
std::atomic<bool> terminated = false;

// A terminal or a scheduler signals all of a job's processes at once, and they must live to save a
// checkpoint. So the driver decides: SIGTERM to one process alone has it replaced.
void LeaveSignalsToDriver() {
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGTERM, [](int /*signal*/) { terminated = true; });
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  sigprocmask(SIG_UNBLOCK, &terminate, nullptr);
}

wire::Setup AwaitSetup(Mailbox& mailbox) {
  for (;;) {
    const std::optional<Letter> letter = mailbox.Receive(std::chrono::seconds(1));
    if (!letter) continue;
    if (letter->header.control().has_setup()) return letter->header.control().setup();
    wire::Header header;  // The letter can only be an order to halt.
    header.mutable_committed();
    mailbox.Send(kDriver, header);
  }
}

}  // namespace

int RunProcess(const wire::Ticket& ticket) {
  LeaveSignalsToDriver();
  KeepFreedFrames();
  std::optional<Roles> roles;  // It outlives the mailbox, whose frames may borrow its memory.
  Mailbox mailbox(ticket);
  mailbox.Connect(kDriver, ticket.driver());
  wire::Header header;
  wire::Control& control = *header.mutable_control();
  control.set_incarnation(ticket.incarnation());
  try {
    FaultPoint("start");
    *control.mutable_hello()->mutable_address() = mailbox.Listen();
    mailbox.Send(kDriver, header);
    const wire::Setup setup = AwaitSetup(mailbox);
    for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
    roles.emplace(ticket.number(), setup, setup.turn(), mailbox, [&] {
      if (!terminated.exchange(false)) return;
      control.set_terminated(true);
      mailbox.Send(kDriver, header);
    });
    roles->Run(setup);
    return 0;
  } catch (...) {
    const Error error = CurrentError();
    LOG(ERROR) << error.what();
    control.mutable_failure()->set_kind(static_cast<int>(error.kind()));
    control.mutable_failure()->set_message(error.what());
    mailbox.OpenGeneration(mailbox.generation());  // A fresh link, in case that one is the trouble.
    mailbox.Send(kDriver, header);
  }
  // To exit now could lose the message. The driver ends this process once it has that.
  constexpr std::chrono::seconds kGrace(10);
  std::this_thread::sleep_for(kGrace);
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
