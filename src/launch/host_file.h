// Reads the list of hosts that a job may use. A line is
//   [user@]host [slots=N] [device=LIST] [lionet=PATH]   # comment
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lionet {

inline constexpr int kMaxSlots = 256;  // On one host.

// Counts of Slurm's generic resources, by name: {"gpu", 2}.
using Gres = std::map<std::string, int>;

struct Host {
  std::string name{};
  int slots = 1;  // How many workers it is meant for.
  std::string user{};
  std::optional<std::string> devices{};
  std::optional<std::string> program{};
  Gres gres{};  // What a Slurm allocation holds there.
};

// A host that is listed again has its slots added up, as in the node lists of MPI and PBS.
std::vector<Host> ReadHostFile(const std::string& path);

}  // namespace lionet
