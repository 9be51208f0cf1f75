// From a job and the command line to what is launched: processes, devices and threads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lionet/run.h"
#include "train/training_plan.h"

namespace lionet {

// `saved_shards` is the `batch_shards` of a checkpoint that the job resumes from.
Topology ChooseTopology(const Job& job, const RunOptions& options, Task task,
                        std::optional<int> saved_shards = std::nullopt);

// The list of requests, such as "cuda:1,cpu" or "auto", from which ChooseDevice deals a worker or a
// server its device. `list` is its host's or --device. A host has at most `workers` workers.
std::string ProcessDevice(const Job& job, const std::optional<std::string>& list, bool works,
                          int workers);

// `--threads`, else OMP_NUM_THREADS, else a host's usable cores (unless given, this one's) divided
// among its workers.
int WorkerThreads(const RunOptions& options, int workers, std::optional<int> cores = std::nullopt);

// "worker 1", "server 0".
std::string ProcessName(const Topology& topology, int process);

// "2 workers and 1 server".
std::string Describe(const Topology& topology);

}  // namespace lionet
