// An agent: it joins a job, starts and watches its host's processes, and ends them with the job.
#pragma once

#include <optional>
#include <string>

namespace lionet {

struct AgentOptions {
  std::string address;   // The driver's.
  std::string key_file;  // "-" is standard input.
  std::optional<int> slots;
  std::optional<std::string> devices;
  std::optional<int> launched_as;  // Set by a driver that starts the agent through a launcher.
  std::string program;             // The `lionet` that the processes run.
};

// Returns when the job has ended well, or has let this host go, and throws otherwise.
void RunAgent(const AgentOptions& options);

}  // namespace lionet
