// lionet stop
#include <memory>

#include "base/fail.h"
#include "cli/command.h"
#include "launch/console.h"
#include "launch/job_list.h"

namespace lionet {
namespace {

std::function<int()> Define(Options& options) {
  const auto id = std::make_shared<std::string>();
  options.RequiredText("ID", *id, "As `lionet jobs` shows it");
  return [id] {
    for (const ListedJob& job : RunningJobs()) {
      if (std::to_string(job.id) != *id) continue;
      StopJob(job);
      PrintLine(
          fmt::format("Stopped job {} in {}; `lionet train --resume` goes on", *id, job.workspace));
      return 0;
    }
    throw BadInput("you have no job {} on this host; see `lionet jobs`", *id);
  };
}

const Registration<Command> kCommand({"stop"}, {"Stop a job after its step, with a checkpoint",
                                                "lionet stop 41873", Define});

}  // namespace
}  // namespace lionet
