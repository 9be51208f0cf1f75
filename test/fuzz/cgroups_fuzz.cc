// The kernel's files on cgroups. Zero bytes part the input into the files below.
// Instruments: src/base/cores.cc
#include <sstream>

#include "base/cores.h"
#include "fuzz/fuzz.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  using std::string_literals::operator""s;
  return {
      "0::/\n4:cpu,memory:/a\n\0"
      "1 2 0:3 / /. rw - cgroup2 none rw\n1 2 0:4 /\\141 / rw - cgroup none rw,cpu\n\0"
      "150000 100000\n\0"
      "0-3,8\n\0"
      "hierarchical_memory_limit 4096\n"s};
}

void Fuzz(std::string_view bytes) {
  const std::filesystem::path root = FuzzFile("cpu.max", "").parent_path();
  std::istringstream parts{std::string(bytes)};
  for (const char* name :
       {"proc/self/cgroup", "proc/self/mountinfo", "cpu.max", "cpuset.cpus", "memory.stat"}) {
    std::string text;
    std::getline(parts, text, '\0');
    FuzzFile(name, text);
  }
  ReadCgroupLimits(root);
}

}  // namespace lionet
