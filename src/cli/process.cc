// The command with which the driver or an agent starts each worker and server.
#include "train/process.h"

#include <unistd.h>

#include "base/fail.h"
#include "cli/command.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& /*options*/) {
  return [] {
    wire::Ticket ticket;
    if (isatty(STDIN_FILENO) != 0 || !ticket.ParseFromFileDescriptor(STDIN_FILENO) ||
        !ticket.has_driver()) {
      throw BadInput("`lionet process` is for Lionet's own use; see `lionet --help`");
    }
    return RunProcess(ticket);
  };
}

const Registration<Command> kCommand({"process"}, {"", "", Define});

}  // namespace
}  // namespace lionet
