// lionet jobs
#include <fmt/core.h>

#include <chrono>

#include "cli/command.h"
#include "launch/job_list.h"
#include "store/workspace.h"

namespace lionet {
namespace {

// "step 3000, 42 s ago".
std::string NewestCheckpoint(const std::filesystem::path& workspace) {
  const std::vector<int64_t> steps = CheckpointSteps(workspace);
  if (steps.empty()) return "none";
  std::error_code removed;
  const auto written = last_write_time(CheckpointPath(workspace, steps.back()), removed);
  if (removed) return "none";
  const auto age = std::filesystem::file_time_type::clock::now() - written;
  const int64_t seconds = std::chrono::duration_cast<std::chrono::seconds>(age).count();
  const std::string when = seconds < 120    ? fmt::format("{} s", std::max<int64_t>(seconds, 0))
                           : seconds < 7200 ? fmt::format("{} min", seconds / 60)
                                            : fmt::format("{} h", seconds / 3600);
  return fmt::format("step {}, {} ago", steps.back(), when);
}

int PrintJobs() {
  constexpr std::string_view kRow = "{:<8} {:<16} {:<16} {:<24} {}\n";
  fmt::print(kRow, "ID", "NAME", "STEP", "CHECKPOINT", "WORKSPACE");
  for (const ListedJob& job : RunningJobs()) {
    fmt::print(kRow, job.id, job.name, fmt::format("{}/{}", job.step, job.total_steps),
               NewestCheckpoint(job.workspace), job.workspace);
  }
  return 0;
}

const Registration<Command> kCommand({"jobs"}, {"List your jobs that are training on this host",
                                                "lionet jobs", [](Options&) { return PrintJobs; }});

}  // namespace
}  // namespace lionet
