// The command with which the driver or an agent starts each worker and server.
#include "train/process.h"

#include "cli/command.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& /*options*/) { return RunProcess; }

const Registration<Command> kCommand({"process"}, {"", "", Define});

}  // namespace
}  // namespace lionet
