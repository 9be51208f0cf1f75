// How a command joins the `lionet` program. Each file of this folder registers one:
//   const Registration<Command> kDevices({"devices"}, {"List the devices", "lionet devices",
//   Define});
#pragma once

#include <functional>
#include <string>

#include "cli/options.h"
#include "lionet/registry.h"

namespace lionet {

struct Command {
  std::string summary;  // Empty for a command that only Lionet itself runs, which help leaves out.
  std::string example;
  // Declares the options, and returns what to run once they are parsed. That returns the exit
  // status, or throws an Error, which `main` prints.
  std::function<std::function<int()>(Options&)> define;
};

}  // namespace lionet
