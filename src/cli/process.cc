// The command with which the driver starts each worker and server.
#include "train/process.h"

#include <limits>
#include <memory>

#include "cli/command.h"
#include "driver/children.h"

namespace lionet {
namespace {

struct Arguments {
  std::optional<int> number;
  std::optional<int> parent;
  std::string address;
  std::string driver;
};

std::function<int()> Define(Options& options) {
  constexpr int kAny = std::numeric_limits<int>::max();
  const auto given = std::make_shared<Arguments>();
  options.Integer("--number", given->number, 0, kAny, "");
  options.Integer("--parent", given->parent, 0, kAny, "");
  options.RequiredText("--address", given->address, "");
  options.RequiredText("--driver", given->driver, "");
  return [given] {
    BindToParent(given->parent.value_or(0));
    return RunProcess(given->number.value_or(0), given->address, given->driver);
  };
}

const Registration<Command> kCommand({"process"}, {"", "", Define});

}  // namespace
}  // namespace lionet
