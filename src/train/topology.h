// How many processes a job has, and how they form groups. Processes are numbered: the workers from
// 0, group by group, and then any separate servers, likewise.
#pragma once

#include "lionet/shape.h"

namespace lionet {

struct Topology {
  int workers = 1;           // In all groups.
  int separate_servers = 0;  // In all groups. If 0, each worker hosts a server.
  int batch_shards = 1;      // The micro-batches of one group's batch.
  // The workers of a group share each batch; groups do not wait for each other.
  int worker_groups = 1;
  // Each is a whole copy of the parameters, and serves an equal run of the worker groups.
  int server_groups = 1;
  // Whether the workers multiply in 16 bits, and are sent their matrices in no wider type.
  bool narrow_weights = false;
  DType product_type = DType::kFloat32;  // What the workers multiply.

  int processes() const { return workers + separate_servers; }

  int group_size() const { return workers / worker_groups; }
  int GroupOf(int worker) const { return worker / group_size(); }
  int RankInGroup(int worker) const { return worker % group_size(); }

  int servers() const { return separate_servers > 0 ? separate_servers : workers; }
  int servers_per_group() const { return servers() / server_groups; }
  int clients_per_server_group() const { return worker_groups / server_groups; }
  int ServerGroupOf(int worker) const { return GroupOf(worker) / clients_per_server_group(); }
  int ServerProcess(int server_group, int rank) const {
    return (separate_servers > 0 ? workers : 0) + server_group * servers_per_group() + rank;
  }
};

}  // namespace lionet
