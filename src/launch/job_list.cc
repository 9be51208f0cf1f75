#include "launch/job_list.h"

#include <glog/logging.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iterator>
#include <sstream>

#include "base/fail.h"
#include "comm/network.h"
#include "job/site.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// Hosts may share a home.
fs::path ListFolder() {
  const fs::path state = ReadSiteSettings().state_folder;
  return state.empty() ? state : state / "jobs" / HostName();
}

// Empty if there is no such process, or only its corpse.
std::string BirthOf(int64_t pid) {
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat, '\0');
  // After the program's name come the fields of proc(5) from the third, its state.
  std::istringstream rest(stat.substr(stat.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  constexpr size_t kStartTime = 22 - 3;
  if (fields.size() <= kStartTime || fields[0] == "Z") return "";
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot + "/" + fields[kStartTime];
}

bool IsRunning(const ListedJob& job) { return !job.birth.empty() && BirthOf(job.id) == job.birth; }

}  // namespace

JobListing::JobListing(const std::string& name, const fs::path& workspace, int64_t total_steps)
    : job_{getpid(), BirthOf(getpid()), name, fs::absolute(workspace), 0, total_steps} {
  const fs::path folder = ListFolder();
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) return;
  RunningJobs();
  file_ = folder / std::to_string(job_.id);
  Write();
}

JobListing::~JobListing() { unlink(file_.c_str()); }

void JobListing::NoteStep(int64_t step) {
  const bool first = std::exchange(job_.step, step) == 0;
  if (!file_.empty() && (first || since_write_.seconds() >= 1)) Write();
}

// Not ReplaceFile: a record need not survive a crash, so training does not wait for the disk.
void JobListing::Write() {
  since_write_ = {};
  const fs::path unfinished = file_.string() + ".new";
  std::ofstream file(unfinished);
  file << job_.id << ' ' << job_.birth << ' ' << std::quoted(job_.name) << ' '
       << std::quoted(job_.workspace) << ' ' << job_.step << ' ' << job_.total_steps << '\n';
  file.close();
  if (!file || rename(unfinished.c_str(), file_.c_str()) != 0) {
    PLOG(WARNING) << "cannot write " << file_;
    unlink(unfinished.c_str());
  }
}

std::vector<ListedJob> RunningJobs() {
  std::vector<ListedJob> jobs;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(ListFolder(), absent)) {
    ListedJob job;
    std::ifstream file(entry.path());
    file >> job.id >> job.birth >> std::quoted(job.name) >> std::quoted(job.workspace) >>
        job.step >> job.total_steps;
    if (!file) continue;
    if (!IsRunning(job)) {
      unlink(entry.path().c_str());
    } else if (!entry.path().has_extension()) {
      jobs.push_back(job);
    }
  }
  std::ranges::sort(jobs, {}, &ListedJob::id);
  return jobs;
}

void StopJob(const ListedJob& job) {
  // The descriptor names one process for good, so the pid cannot change hands after the check.
  const int process = static_cast<int>(syscall(SYS_pidfd_open, static_cast<pid_t>(job.id), 0));
  const bool sent = process >= 0 && IsRunning(job) &&
                    syscall(SYS_pidfd_send_signal, process, SIGTERM, nullptr, 0) == 0;
  const int error = errno;
  close(process);
  if (!sent && IsRunning(job)) {
    throw RunFailed("cannot signal job {0}: {1}; try `kill {0}`", job.id, std::strerror(error));
  }
  constexpr double kPatienceSeconds = 600;
  for (const Stopwatch watch; IsRunning(job); usleep(20000)) {
    if (watch.seconds() > kPatienceSeconds) {
      throw RunFailed("job {0} has not stopped in {1:g} s; `kill -9 {0}` ends it without saving",
                      job.id, kPatienceSeconds);
    }
  }
}

}  // namespace lionet
