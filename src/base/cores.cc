#include "base/cores.h"

#include <omp.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace lionet {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> Split(std::istream&& text, char separator) {
  std::vector<std::string> parts;
  for (std::string part; std::getline(text, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<std::string> Split(const std::string& text, char separator) {
  return Split(std::istringstream(text), separator);
}

std::vector<std::string> Lines(const fs::path& file) { return Split(std::ifstream(file), '\n'); }

// mountinfo writes blanks and backslashes as three octal digits: "a\040b".
std::string Unescaped(std::string path) {
  for (size_t at = path.find('\\'); at != std::string::npos; at = path.find('\\', at + 1)) {
    path.replace(at, 4, 1,
                 static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

// The folders of this process's cgroups, and of their ancestors as far as they are mounted.
std::vector<fs::path> CgroupFolders(const fs::path& root) {
  // A line is "4:cpu,cpuacct:/path". Version 2 names no controller.
  std::map<std::string, fs::path> cgroups;
  for (const std::string& line : Lines(root / "proc/self/cgroup")) {
    const size_t first = line.find(':') + 1;
    const size_t last = line.find(':', first);
    cgroups[line.substr(first, line.find_first_of(",:", first) - first)] = line.substr(last + 1);
  }
  std::vector<fs::path> folders;
  // A line is "ID PARENT DEVICE TOP MOUNT-POINT ... - TYPE SOURCE OPTIONS". TOP is the cgroup that
  // shows at the mount point, which in a container is the container's own.
  for (const std::string& line : Lines(root / "proc/self/mountinfo")) {
    const std::vector<std::string> fields = Split(line, ' ');
    if (fields.size() < 10 || !fields.end()[-3].starts_with("cgroup")) continue;
    const bool is_version_2 = fields.end()[-3] == "cgroup2";
    for (const std::string& controller : Split(is_version_2 ? "," : fields.back(), ',')) {
      if (!cgroups.contains(controller)) continue;
      const fs::path below = cgroups[controller].lexically_relative(Unescaped(fields[3]));
      if (below.empty() || *below.begin() == "..") continue;
      folders.push_back(root / fs::path(Unescaped(fields[4])).relative_path());
      for (const fs::path& name : below) folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

// The number that a file starts with. It is 0 for no limit, which is written "max" or -1.
uint64_t Number(std::istream&& text) {
  int64_t number = 0;
  return text >> number && number > 0 ? number : 0;
}

// "0-3,8" has 5.
uint64_t CountCores(const fs::path& list) {
  uint64_t count = 0;
  for (const std::string& range : Split(std::ifstream(list), ',')) {
    unsigned first = 0;
    unsigned last = 0;
    const int numbers = std::sscanf(range.c_str(), "%6u-%6u", &first, &last);
    if (numbers > 0) count += std::max(first, last) - first + 1;
  }
  return count;
}

// The cores that give `quota` microseconds of CPU time in each `period`.
uint64_t QuotaCores(uint64_t quota, uint64_t period) {
  return period == 0 ? 0 : (quota + period - 1) / period;
}

void Tighten(uint64_t& limit, uint64_t other) {
  if (other > 0) limit = std::min(limit, other);
}

const CgroupLimits& OwnCgroupLimits() {
  static const CgroupLimits kLimits = ReadCgroupLimits("/");
  return kLimits;
}

using CoreMask = std::array<cpu_set_t, 8>;  // The kernel refuses one that is smaller than its own.

uint64_t AffinityCores() {
  CoreMask cores{};
  return sched_getaffinity(0, sizeof cores, cores.data()) == 0
             ? CPU_COUNT_S(sizeof cores, cores.data())
             : std::max(1U, std::thread::hardware_concurrency());
}

// Under OMP_PROC_BIND or OMP_PLACES, OpenMP binds the main thread to its first place as it loads.
// Every reader and worker would inherit that one core, so this gives the thread all places back.
[[gnu::constructor]] void UnbindMainThread() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  CoreMask cores{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET_S(id, sizeof cores, cores.data());
  }
  sched_setaffinity(0, sizeof cores, cores.data());
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : CgroupFolders(root)) {
    const auto number = [&](const char* name) { return Number(std::ifstream(folder / name)); };
    if (const auto words = Split(std::ifstream(folder / "cpu.max"), ' '); words.size() == 2) {
      Tighten(limits.cores, QuotaCores(number("cpu.max"), Number(std::istringstream(words[1]))));
    }
    Tighten(limits.cores, QuotaCores(number("cpu.cfs_quota_us"), number("cpu.cfs_period_us")));
    for (const char* name : {"cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"}) {
      Tighten(limits.cores, CountCores(folder / name));
    }
    // Past memory.high a process is not killed, but slowed to a crawl.
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      Tighten(limits.memory_bytes, number(name));
    }
    // Version 1 also tells the limit of ancestors that a container does not see.
    for (const std::string& line : Lines(folder / "memory.stat")) {
      if (!line.starts_with("hierarchical_memory_limit ")) continue;
      Tighten(limits.memory_bytes, Number(std::istringstream(line.substr(line.find(' ')))));
    }
  }
  return limits;
}

int UsableCores() { return static_cast<int>(std::min(AffinityCores(), OwnCgroupLimits().cores)); }

std::optional<int> RequestedThreads() {
  const char* list = std::getenv("OMP_NUM_THREADS");
  const uint64_t threads = list == nullptr ? 0 : Number(std::istringstream(list));
  if (threads == 0) return std::nullopt;  // OpenMP ignores such a value too.
  return static_cast<int>(std::min<uint64_t>(threads, kMaxThreads));
}

int UsableThreads() { return RequestedThreads().value_or(UsableCores()); }

int FeedingThreads() {
  static const int kThreads = std::clamp(std::min(UsableCores() / 4, UsableThreads()), 1, 4);
  return kThreads;
}

uint64_t UsableMemory(int processes) {
  const auto machine = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  uint64_t memory = std::min(machine, OwnCgroupLimits().memory_bytes) / processes;
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    Tighten(memory, limit.rlim_cur);
  }
  return memory;
}

}  // namespace lionet
