#include "launch/slurm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "launch/launchers.h"

namespace lionet {
namespace {

// The lines that it prints.
std::vector<std::string> RunScontrol(std::vector<std::string> words) {
  words.insert(words.begin(), "scontrol");
  Launch scontrol(words, "");
  std::vector<std::string> lines;
  for (bool ended = false; !ended; usleep(1000)) {
    ended = scontrol.Ending().has_value();
    for (const std::string& line : scontrol.TakeLines()) lines.push_back(line);
  }
  return lines;
}

// "node[1-2]" as node1, node2.
std::vector<std::string> ExpandNodes(const std::string& list) {
  if (list.find_first_of("[,") == std::string::npos) return {list};
  return RunScontrol({"show", "hostnames", list});
}

// From "gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:4),nic:1(IDX:0)". What has no count there, such as
// "bandwidth(CNT:100)", is no device and needs no passing on.
Gres ParseGres(std::string text) {
  for (size_t open = text.find('('); open != std::string::npos; open = text.find('(', open)) {
    text.erase(open, std::min(text.find(')', open), text.size()) - open + 1);
  }
  Gres gres;
  std::istringstream list(text);
  for (std::string entry; std::getline(list, entry, ',');) {
    const size_t colon = entry.rfind(':');
    int count = 0;
    if (colon != std::string::npos) std::sscanf(&entry[colon], ":%4d", &count);
    if (count > 0) gres[entry.substr(0, entry.find(':'))] += count;
  }
  return gres;
}

int Gpus(const Host& host) { return host.gres.contains("gpu") ? host.gres.at("gpu") : 0; }

}  // namespace

// A task that srun started is a job of its own, as in a sweep. The shell of salloc may be a step
// too, but has one of the ids that Slurm reserves.
bool OwnsSlurmAllocation() {
  constexpr uint64_t kFirstReservedStep = 0xfffffff0;
  const std::string step = Variable("SLURM_STEP_ID");
  return !Variable("SLURM_JOB_NODELIST").empty() &&
         (step.empty() || std::strtoull(step.c_str(), nullptr, 10) >= kFirstReservedStep);
}

std::string OwnSlurmNode() { return Variable("SLURMD_NODENAME"); }

std::vector<Host> SlurmHosts() {
  if (Variable("SLURM_JOB_NODELIST").empty()) {
    throw BadInput("--launcher slurm needs an allocation; run under sbatch or salloc");
  }
  const std::vector<std::string> nodes = ExpandNodes(Variable("SLURM_JOB_NODELIST"));
  // Unless tasks were asked for, Slurm counts one for each core of a node.
  const bool has_tasks = !(Variable("SLURM_NTASKS") + Variable("SLURM_NTASKS_PER_NODE") +
                           Variable("SLURM_NTASKS_PER_GPU"))
                              .empty();
  const std::vector<int> tasks = has_tasks ? ParseSlurmCounts(Variable("SLURM_TASKS_PER_NODE"))
                                           : std::vector<int>(nodes.size(), 1);
  if (tasks.size() != nodes.size()) {
    throw RunFailed("SLURM_TASKS_PER_NODE counts {}, but `scontrol show hostnames` says: {}",
                    Counted(std::ssize(tasks), "node"), Join(nodes));
  }
  std::vector<Host> hosts;
  hosts.reserve(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) hosts.push_back({nodes[i], tasks[i]});
  FindSlurmGres(hosts);
  MoveSlotsToGpus(hosts);
  return hosts;
}

void FindSlurmGres(std::vector<Host>& hosts) {
  const std::string job = Variable("SLURM_JOB_ID");
  // A job on this node alone starts no step, and in a container it may have no scontrol.
  if (job.empty() || Variable("SLURM_JOB_NODELIST") == OwnSlurmNode()) return;
  const std::vector<std::string> lines = RunScontrol({"--details", "show", "job", job});
  const std::map<std::string, Gres> shares = ParseSlurmGres(lines, job);
  if (shares.empty()) {
    throw RunFailed("`scontrol --details show job {}` lists no node of that job: {:.300}", job,
                    Join(lines, " "));
  }
  for (const auto& [nodes, gres] : shares) {
    if (gres.empty()) continue;
    for (const std::string& node : ExpandNodes(nodes)) {
      const auto host = std::ranges::find(hosts, node, &Host::name);
      if (host != hosts.end()) host->gres = gres;
    }
  }
}

std::vector<int> ParseSlurmCounts(const std::string& text) {
  std::vector<int> counts;
  std::istringstream list(text);
  for (std::string entry; std::getline(list, entry, ',');) {
    int count = 0;
    int times = 1;
    std::sscanf(entry.c_str(), "%6d(x%6d)", &count, &times);
    if (count < 1 || count > kMaxSlots || times < 1) {
      throw BadInput("SLURM_TASKS_PER_NODE is '{}', but Lionet takes from 1 to {} tasks a node",
                     text, kMaxSlots);
    }
    counts.insert(counts.end(), times, count);
  }
  return counts;
}

std::map<std::string, Gres> ParseSlurmGres(const std::vector<std::string>& lines,
                                           const std::string& job_id) {
  std::map<std::string, Gres> shares;
  bool is_ours = false;  // One id may also show the other jobs of an array.
  for (const std::string& line : lines) {
    std::istringstream words(line);
    std::string first;
    words >> first;
    if (first.starts_with("JobId=")) is_ours = first == "JobId=" + job_id;
    // "Nodes=node[1-2] CPU_IDs=0-3 Mem=1200 GRES=gpu:2(IDX:0-1)"
    if (!is_ours || !first.starts_with("Nodes=")) continue;
    Gres& gres = shares[first.substr(first.find('=') + 1)];
    for (std::string word; words >> word;) {
      if (word.starts_with("GRES=")) gres = ParseGres(word.substr(word.find('=') + 1));
    }
  }
  return shares;
}

void MoveSlotsToGpus(std::vector<Host>& hosts) {
  int slots = 0;
  int gpus = 0;
  for (const Host& host : hosts) {
    if (Gpus(host) == 0) continue;
    slots += host.slots;
    gpus += Gpus(host);
  }
  if (gpus == 0) return;
  const auto spare = [per_gpu = CeilDiv(slots, gpus)](const Host& host) {
    return Gpus(host) == 0 ? 0 : per_gpu * Gpus(host) - host.slots;
  };
  for (Host& crowded : hosts) {
    for (; spare(crowded) < 0; --crowded.slots) ++std::ranges::max_element(hosts, {}, spare)->slots;
  }
}

std::vector<std::string> WholeNodeOptions(const Host& host) {
  // For a step, --mem=0 is all of the job's memory. One that names no GPUs repeats the job's
  // request, which may be for one task or for all nodes together.
  std::vector<std::string> options = {"--overlap", "--whole", "--mem=0", "--export=ALL"};
  std::vector<std::string> gres;
  for (const auto& [name, count] : host.gres) {
    if (name == "gpu") {
      // Slurm refuses --gres=gpu:N on a node that has more than the mean of a job with --gpus.
      options.push_back(fmt::format("--gpus={}", count));
    } else {
      gres.push_back(fmt::format("{}:{}", name, count));
    }
  }
  if (!gres.empty()) options.push_back("--gres=" + Join(gres, ","));
  return options;
}

// Options could not undo these: srun refuses --ntasks-per-node beside --ntasks-per-gpu, for one.
std::vector<std::string> WithoutTaskShares() {
  static constexpr std::array kPrefixes = {"SLURM_CPUS_PER_", "SLURM_DISTRIBUTION", "SLURM_EXACT",
                                           "SLURM_EXCLUSIVE", "SLURM_GPU",          "SLURM_GRES",
                                           "SLURM_MEM_PER_",  "SLURM_NTASKS_PER_",  "SLURM_TRES_",
                                           "SRUN_CPUS_PER_"};
  std::vector<std::string> words = {"env"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::any_of(kPrefixes,
                            [&](const char* start) { return text.starts_with(start); })) {
      words.push_back(fmt::format("--unset={}", text.substr(0, text.find('='))));
    }
  }
  return words;
}

}  // namespace lionet
