// Reads the list of hosts that a job may use. A line is
//   [user@]host [slots=N] [device=LIST] [lionet=PATH]   # comment
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lionet {

inline constexpr int kMaxSlots = 256;  // On one host.

struct Host {
  std::string name{};
  int slots = 1;  // How many workers it is meant for.
  std::string user{};
  std::optional<std::string> devices{};
  std::optional<std::string> program{};
};

// A host that is listed again has its slots added up, as in the node lists of MPI and PBS.
std::vector<Host> ReadHostFile(const std::string& path);

// "cuda:0,cuda:1" as its requests. Throws on one that names no kind of device.
std::vector<std::string> ParseDeviceList(const std::string& list);

}  // namespace lionet
