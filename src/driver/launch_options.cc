#include "driver/launch_options.h"

#include <algorithm>
#include <limits>

#include "base/cores.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "driver/precision.h"
#include "launch/launchers.h"
#include "runtime/devices.h"
#include "train/exchange/exchange.h"

namespace lionet {
namespace {

int BatchShards(const Job& job, int workers, std::optional<int> saved_shards) {
  const ClusterProto& cluster = job.proto().cluster();
  const int64_t batch = PhaseBatchSize(job, kTrain);
  const std::string where = job.Where(cluster, "batch_shards");
  if (saved_shards && cluster.has_batch_shards() && cluster.batch_shards() != *saved_shards) {
    throw BadInput("{}: `batch_shards` is {}, but the checkpoint's is {}, which is fixed for life",
                   where, cluster.batch_shards(), *saved_shards);
  }
  const int fewest = FewestMicroBatches(job, batch);
  const int shards =
      cluster.has_batch_shards()
          ? cluster.batch_shards()
          : std::max(fewest, saved_shards.value_or(std::min<int64_t>(workers, batch)));
  if (shards < fewest) {
    throw BadInput(
        "{}: `batch_shards: {}` cuts a batch of {} into micro-batches larger than the "
        "`micro_batch` of {}; raise it to {}, or leave it out",
        where, shards, batch, job.proto().micro_batch(), fewest);
  }
  if (shards > batch) {
    throw BadInput("{}: a batch of {} cannot be cut into `batch_shards: {}` micro-batches", where,
                   batch, shards);
  }
  return shards;
}

}  // namespace

Topology ChooseTopology(const Job& job, const RunOptions& options, Task task,
                        std::optional<int> saved_shards) {
  const ClusterProto& cluster = job.proto().cluster();
  // Misspelt options are refused here, before anything is launched.
  if (options.device) ParseDeviceList(*options.device);
  Topology topology;
  topology.product_type = StoredType(ChoosePrecision(job, options).value_or(Precision::kFp32));
  // --workers asks for one group in place of the job's, and so does a test.
  const bool as_in_job = !options.workers && task != Task::kTest;
  const int slots = PlanLaunch(options).Slots();
  const bool job_counts = cluster.has_nworkers_per_group() || cluster.has_nworker_groups();
  const int group_size =
      options.workers.value_or(slots > 0 && !job_counts ? slots : cluster.nworkers_per_group());
  const auto product = [](int64_t a, int64_t b) {
    return static_cast<int>(std::min<int64_t>(a * b, std::numeric_limits<int>::max()));
  };
  if (as_in_job) {
    topology.worker_groups = cluster.nworker_groups();
    topology.server_groups = ServerGroups(job);
  }
  topology.workers = product(topology.worker_groups, group_size);
  if (task != Task::kTest) {
    const bool separate = as_in_job && cluster.server_worker_separate();
    topology.separate_servers =
        product(topology.server_groups,
                options.servers.value_or(separate ? cluster.nservers_per_group() : 0));
    topology.batch_shards = BatchShards(job, group_size, saved_shards);
  }
  // A separate server is on the CPU, and a `wire_format` does its own rounding.
  topology.narrow_weights = topology.separate_servers == 0 &&
                            cluster.wire_format() != kWireBfloat16 &&
                            IsNarrow(topology.product_type);
  if (topology.workers < 1 || topology.separate_servers < 0 ||
      topology.workers > kMaxProcesses - topology.separate_servers) {
    throw BadInput("{} workers and {} servers: a job takes from 1 to {} processes",
                   topology.workers, topology.separate_servers, kMaxProcesses);
  }
  return topology;
}

std::string ProcessDevice(const Job& job, const std::optional<std::string>& list, bool works,
                          int workers) {
  if (!works) {
    // Another kind of device might round an update differently from a hosted server.
    if (!job.proto().deterministic()) return "cpu";
    return ParseDeviceList(ProcessDevice(job, list, true, 1)).front();
  }
  if (list) return *list;
  if (job.proto().gpu().empty()) return "auto";
  std::vector<std::string> requests;
  for (const int gpu : job.proto().gpu()) requests.push_back(fmt::format("cuda:{}", gpu));
  if (std::ssize(requests) < workers) requests.resize(workers, "cpu");
  return Join(requests, ",");
}

int WorkerThreads(const RunOptions& options, int workers, std::optional<int> cores) {
  const int share = cores.value_or(UsableCores()) / workers;
  return std::max(1, options.threads.value_or(RequestedThreads().value_or(share)));
}

std::string ProcessName(const Topology& topology, int process) {
  return process < topology.workers ? fmt::format("worker {}", process)
                                    : fmt::format("server {}", process - topology.workers);
}

std::string Describe(const Topology& topology) {
  const auto grouped = [](int count, const char* noun, int groups) {
    return Counted(count, noun) + (groups > 1 ? " in " + Counted(groups, "group") : "");
  };
  std::string workers = grouped(topology.workers, "worker", topology.worker_groups);
  if (topology.processes() == 1) return workers;
  return fmt::format("{} {} {}", workers, topology.separate_servers > 0 ? "and" : "that host",
                     grouped(topology.servers(), "server", topology.server_groups));
}

}  // namespace lionet
