// How many cores and how much memory this process may use. A container, systemd or a scheduler may
// allow it far less than the machine has, so every default that depends on them asks here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>

namespace lionet {

inline constexpr int kMaxThreads = 1024;  // Of one worker.

struct CgroupLimits {
  uint64_t cores = std::numeric_limits<uint64_t>::max();  // A quota of CPU time is rounded up.
  uint64_t memory_bytes = std::numeric_limits<uint64_t>::max();
};

// The tightest limits of this process's cgroups and their ancestors, of version 1 or 2. `root` is
// the folder that holds proc/ and sys/. A file that is absent or unreadable sets no limit.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root);

// The cores that this process may run on, or fewer if its cgroups allow it less CPU time.
int UsableCores();

// The threads that OMP_NUM_THREADS asks of each worker. Of a list such as "4,2" that is the first
// number, which is for the outermost parallel regions.
std::optional<int> RequestedThreads();

// The threads for a process's work on the CPU: RequestedThreads(), or else UsableCores().
int UsableThreads();

// For reading and staging a GPU's batches: up to 4, and no more than a quarter of the cores, which
// leaves room for the workers of the host's other GPUs.
int FeedingThreads();

// The memory of each of `processes` that share the machine's or the cgroups' evenly, or less under
// `ulimit -v`.
uint64_t UsableMemory(int processes = 1);

}  // namespace lionet
