// The `lionet` program: runs one command, and turns an error into one message and an exit status.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <string>
#include <vector>

#include "base/fail.h"
#include "base/logging.h"
#include "cli/options.h"
#include "launch/console.h"
#include "lionet/run.h"

namespace {

// SINGA's `-conf JOB [-resume | -test]`, as Lionet's `train` or `test`. Lionet's own options may
// follow; SINGA's others, which served its launcher, are dropped.
std::vector<std::string> TranslateSingaFlags(const std::vector<std::string>& given) {
  if (std::ranges::count(given, "-conf") == 0) return given;
  const bool test = std::ranges::count(given, "-test") > 0;
  std::vector<std::string> arguments = {test ? "test" : "train"};
  if (test) arguments.emplace_back("--checkpoint-path");
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string& word = given[i];
    if (word == "-singa_conf" || word == "-singa_job" || word == "-host") {
      ++i;
    } else if (word == "-resume") {
      if (!test) arguments.emplace_back("--resume");
    } else if (word != "-conf" && word != "-test") {
      arguments.push_back(word);
    }
  }
  return arguments;
}

// If one of these were left closed, a checkpoint or a socket would get its number, and our lines.
void FillClosedStreams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  FillClosedStreams();
  try {
    lionet::InitLogging();
    std::signal(SIGXFSZ, SIG_IGN);  // A file past its limit is then an error like a full disk.
    return lionet::ParseCommandLine(TranslateSingaFlags({argv + 1, argv + argc}))();
  } catch (const lionet::Interrupted& stop) {
    return 128 + stop.signal();
  } catch (...) {
    const lionet::Error error = lionet::CurrentError();
    std::fflush(stdout);
    lionet::FlushConsole();
    lionet::PrintTo(STDERR_FILENO, fmt::format("lionet: {}\n", error.what()));
    return static_cast<int>(error.kind());
  }
}
