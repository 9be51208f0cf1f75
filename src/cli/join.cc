// lionet join
#include <filesystem>
#include <memory>

#include "cli/command.h"
#include "launch/agent.h"
#include "launch/launchers.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto agent = std::make_shared<AgentOptions>();
  options.RequiredText("ADDRESS", agent->address,
                       "The driver's HOST:PORT, as in join.address in the job's workspace");
  options.RequiredText("--key-file", agent->key_file,
                       "join.key from the job's workspace, or - for standard input");
  options.Integer("--slots", agent->slots, 1, kMaxSlots, "Workers to run here (default: 1)");
  options.Text("--device", agent->devices, "This host's devices, in place of the job's --device");
  options.Integer("--launched-as", agent->launched_as, 0, kMaxProcesses, "");
  return [agent] {
    agent->program = std::filesystem::read_symlink("/proc/self/exe");
    RunAgent(*agent);
    return 0;
  };
}

const Registration<Command> kCommand({"join"},
                                     {"Add this host to a running job; Ctrl-C takes it out again",
                                      "lionet join 10.0.0.1:40125 --key-file lenet/join.key",
                                      Define});

}  // namespace
}  // namespace lionet
