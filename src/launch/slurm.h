// The Slurm allocation that the driver runs in: its nodes, what it holds on each, and how a step of
// one task gets all of that.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "launch/host_file.h"

namespace lionet {

// Whether there is an allocation, and this process is not one of several tasks that share it.
bool OwnsSlurmAllocation();

// The node whose slurmd started this process, or "".
std::string OwnSlurmNode();

// The allocation's nodes, with a slot for each task and their `gres`.
std::vector<Host> SlurmHosts();

// Sets the `gres` of those hosts that are nodes of the allocation.
void FindSlurmGres(std::vector<Host>& hosts);

// Slurm's "2(x3),1" as 2, 2, 2, 1.
std::vector<int> ParseSlurmCounts(const std::string& text);

// The lines of `scontrol --details show job`, as that job's resources by list of nodes:
// {"node[1-2]", {{"gpu", 4}}}. Nodes that hold none have an empty entry.
std::map<std::string, Gres> ParseSlurmGres(const std::vector<std::string>& lines,
                                           const std::string& job_id);

// Slurm places a job's tasks and its GPUs apart: --ntasks=4 --gpus=4 may give two nodes 2 tasks
// each, but 3 GPUs and 1. This moves slots to the spare GPUs, so that as few as possible share one.
void MoveSlotsToGpus(std::vector<Host>& hosts);

// The options with which srun gives one task all of the allocation's cores, memory and GPUs on
// that node, and the driver's environment.
std::vector<std::string> WholeNodeOptions(const Host& host);

// The start of a command that runs without the variables from which srun takes one task's share.
std::vector<std::string> WithoutTaskShares();

}  // namespace lionet
