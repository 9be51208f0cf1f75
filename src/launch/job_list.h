// This user's running jobs on this host: what `lionet jobs` lists and `lionet stop` acts on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/stopwatch.h"

namespace lionet {

struct ListedJob {
  int64_t id = 0;  // Its driver's pid.
  // The boot, and the clock tick, at which that process began. No later owner of the pid has both.
  std::string birth{};
  std::string name{};
  std::string workspace{};
  int64_t step = 0;
  int64_t total_steps = 0;
};

// Lists the calling process as a job while it lives. A job that cannot be listed still runs.
class JobListing {
 public:
  JobListing(const std::string& name, const std::filesystem::path& workspace, int64_t total_steps);
  JobListing(const JobListing&) = delete;
  JobListing& operator=(const JobListing&) = delete;
  ~JobListing();

  // It reaches the list at most once a second.
  void NoteStep(int64_t step);
  void NoteWorkspace(const std::filesystem::path& workspace) {
    job_.workspace = std::filesystem::absolute(workspace);
  }

 private:
  void Write();

  ListedJob job_;
  std::filesystem::path file_;
  Stopwatch since_write_;
};

// By id. It clears away the records of drivers that were killed.
std::vector<ListedJob> RunningJobs();

// Asks the driver to stop with a checkpoint, and waits until it has gone.
void StopJob(const ListedJob& job);

}  // namespace lionet
