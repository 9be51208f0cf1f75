#include "train/process.h"

#include <glog/logging.h>
#include <unistd.h>

#include <optional>

#include "base/fail.h"
#include "base/logging.h"
#include "base/plugins.h"
#include "job/site.h"
#include "train/roles.h"

namespace lionet {
namespace {

Letter Await(Mailbox& mailbox) {
  for (;;) {
    if (std::optional<Letter> letter = mailbox.Receive(std::chrono::seconds(1))) return *letter;
  }
}

}  // namespace

int RunProcess(const wire::Ticket& ticket) {
  const int number = ticket.number();
  std::optional<Roles> roles;  // It outlives the mailbox, whose frames may borrow its memory.
  Mailbox mailbox(ticket);
  mailbox.Connect(kDriver, ticket.driver());
  wire::Header header;
  wire::Control& control = *header.mutable_control();
  try {
    *control.mutable_hello()->mutable_address() = mailbox.Listen();
    mailbox.Send(kDriver, header);
    const wire::Setup setup = Await(mailbox).header.control().setup();
    for (int process = 0; process < setup.addresses_size(); ++process) {
      if (process != number) mailbox.Connect(process, setup.addresses(process));
    }
    for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
    roles.emplace(number, setup, setup.turn(), mailbox);
    *control.mutable_ready() = roles->Readiness();
    mailbox.Send(kDriver, header);
    roles->Run();
    return 0;
  } catch (...) {
    const Error error = CurrentError();
    LOG(ERROR) << error.what();
    control.mutable_failure()->set_kind(static_cast<int>(error.kind()));
    control.mutable_failure()->set_message(error.what());
    mailbox.Send(kDriver, header);
  }
  for (;;) Await(mailbox);  // To exit now could lose the message. The driver ends this process.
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
