#include "train/process.h"

#include <glog/logging.h>

#include <optional>

#include "base/fail.h"
#include "base/plugins.h"
#include "train/roles.h"

namespace lionet {
namespace {

Letter Await(Mailbox& mailbox) {
  for (;;) {
    if (std::optional<Letter> letter = mailbox.Receive(std::chrono::seconds(1))) return *letter;
  }
}

}  // namespace

int RunProcess(int number, const std::string& address, const std::string& driver_address) {
  std::optional<Roles> roles;  // It outlives the mailbox, whose frames may borrow its memory.
  Mailbox mailbox(number, address);
  mailbox.Connect(kDriver, driver_address);
  wire::Header header;
  wire::Control& control = *header.mutable_control();
  control.mutable_hello()->set_address(address);
  mailbox.Send(kDriver, header);
  try {
    const wire::Setup setup = Await(mailbox).header.control().setup();
    for (int process = 0; process < setup.addresses_size(); ++process) {
      if (process != number) mailbox.Connect(process, setup.addresses(process));
    }
    for (const std::string& plugin : setup.plugins()) LoadPlugin(plugin);
    roles.emplace(number, setup, number, mailbox);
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

}  // namespace lionet
