#include "driver/plan.h"

#include <sched.h>

#include <algorithm>
#include <sstream>

#include "base/fail.h"
#include "base/plugins.h"
#include "base/text.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

constexpr int kMaxProcesses = 256;  // On one host.

int BatchShards(const Job& job, int workers, std::optional<int> saved_shards) {
  const ClusterProto& cluster = job.proto().cluster();
  const int64_t batch = PhaseBatchSize(job, kTrain);
  const std::string where = job.Where(cluster, "batch_shards");
  if (saved_shards && cluster.has_batch_shards() && cluster.batch_shards() != *saved_shards) {
    throw BadInput("{}: `batch_shards` is {}, but the checkpoint's is {}, which is fixed for life",
                   where, cluster.batch_shards(), *saved_shards);
  }
  const int shards = cluster.has_batch_shards()
                         ? cluster.batch_shards()
                         : saved_shards.value_or(std::min<int64_t>(workers, batch));
  if (shards > batch) {
    throw BadInput("{}: a batch of {} cannot be cut into `batch_shards: {}` pieces", where, batch,
                   shards);
  }
  return shards;
}

}  // namespace

Job LoadJob(const RunOptions& options) {
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  JobSource source = ReadJobFile(options.job);
  source.patches = options.set;
  source.steps = options.steps;
  source.batch = options.batch;
  source.workspace = options.workspace;
  return Job(std::move(source));
}

Topology ChooseTopology(const Job& job, const RunOptions& options, Task task,
                        std::optional<int> saved_shards) {
  const ClusterProto& cluster = job.proto().cluster();
  Topology topology;
  topology.workers = options.workers.value_or(cluster.nworkers_per_group());
  if (task != Task::kTest) {
    if (!options.workers && (cluster.nworker_groups() > 1 || cluster.nserver_groups() > 1)) {
      throw BadInput(
          "{}: Lionet trains with one synchronous group, but `nworker_groups` or `nserver_groups` "
          "is above 1; use `nworkers_per_group` or --workers",
          job.Where(cluster, "nworker_groups"));
    }
    const bool separate = cluster.server_worker_separate() && !options.workers;
    topology.separate_servers =
        options.servers.value_or(separate ? cluster.nservers_per_group() : 0);
    topology.batch_shards = BatchShards(job, topology.workers, saved_shards);
  }
  if (topology.workers < 1 || topology.separate_servers < 0 ||
      topology.workers > kMaxProcesses - topology.separate_servers) {
    throw BadInput("{} workers and {} servers: a job takes from 1 to {} processes",
                   topology.workers, topology.separate_servers, kMaxProcesses);
  }
  return topology;
}

std::string ProcessDevice(const Job& job, const RunOptions& options, const Topology& topology,
                          int process) {
  if (process >= topology.workers) {
    // Another kind of device might round an update differently from a hosted server.
    return job.proto().deterministic() ? ProcessDevice(job, options, topology, 0) : "cpu";
  }
  if (options.device) {
    std::vector<std::string> requests;
    std::istringstream list(*options.device + ",");
    for (std::string request; std::getline(list >> std::ws, request, ',');) {
      ParseDeviceRequest(request);
      requests.push_back(request);
    }
    return requests[process % requests.size()];
  }
  const auto& gpus = job.proto().gpu();
  if (gpus.empty()) return "auto";
  return process < gpus.size() ? fmt::format("cuda:{}", gpus[process]) : "cpu";
}

int WorkerThreads(const RunOptions& options, int workers) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return std::max(1, options.threads.value_or(CPU_COUNT(&cores) / workers));
}

Precision ChoosePrecision(const RunOptions& options) {
  const std::string name = options.precision.value_or("fp32");
  if (name == "fp32") return Precision::kFp32;
  if (name == "tf32") return Precision::kTf32;
  throw BadInput("Lionet has no precision '{}'; use fp32, or tf32 on CUDA", name);
}

std::string ProcessName(const Topology& topology, int process) {
  return process < topology.workers ? fmt::format("worker {}", process)
                                    : fmt::format("server {}", process - topology.workers);
}

std::string Describe(const Topology& topology) {
  const std::string workers = Counted(topology.workers, "worker");
  if (topology.separate_servers > 0) {
    return workers + " and " + Counted(topology.separate_servers, "server");
  }
  return topology.workers == 1 ? workers : workers + ", each hosting a server";
}

}  // namespace lionet
