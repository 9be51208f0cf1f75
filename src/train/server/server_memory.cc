#include "train/server/server_memory.h"

#include <algorithm>
#include <bit>
#include <set>

#include "train/buckets.h"
#include "train/exchange/exchange.h"
#include "train/weight_layout.h"

namespace lionet {
namespace {

std::map<int, BucketMemory<uint64_t>> Sizes(const TrainingPlan& plan, int number) {
  const Topology& topology = plan.topology();
  std::map<int, BucketMemory<uint64_t>> sizes;
  for (int index = 0; index < std::ssize(plan.buckets().all()); ++index) {
    const Bucket& bucket = plan.buckets()[index];
    if (number < 0 || bucket.server != number % topology.servers_per_group()) continue;
    BucketMemory<uint64_t>& bytes = sizes[index];
    bytes.newest = bucket.group.Bytes(bucket.floats.size());
    if (bucket.group.frozen) continue;
    bytes.newest *= plan.slots();
    if (plan.rule() && !plan.exchange().shards_parameters()) bytes.previous = bytes.newest;
    // Another group may update the bucket while a group still reads it.
    const bool copies = topology.worker_groups > 1 || plan.weight_layout().Converts(bucket.floats);
    bytes.published.assign(topology.clients_per_server_group(), copies ? bucket.bytes.size() : 0);
    if (EvaluatesOtherWeights(plan)) bytes.evaluated = bytes.published[0];
  }
  return sizes;
}

template <typename Room>
std::vector<Room*> Rooms(BucketMemory<Room>& memory) {
  std::vector<Room*> rooms = {&memory.newest, &memory.previous, &memory.evaluated};
  for (Room& room : memory.published) rooms.push_back(&room);
  return rooms;
}

}  // namespace

std::map<int, BucketMemory<Buffer>> AllocateServer(const TrainingPlan& plan, int number,
                                                   Device& device) {
  std::map<int, BucketMemory<Buffer>> memory;
  std::vector<uint64_t> sizes;
  for (auto& [bucket, bytes] : Sizes(plan, number)) {
    memory[bucket].published.resize(bytes.published.size());
    for (const uint64_t* size : Rooms(bytes)) sizes.push_back(*size);
  }
  const std::vector<Buffer> buffers = device.AllocateShared(sizes);
  auto next = buffers.begin();
  for (auto& entry : memory) {
    for (Buffer* buffer : Rooms(entry.second)) *buffer = *next++;
  }
  return memory;
}

// A sum in hand takes a buffer for each level of the tree, from a pool for each size of bucket.
// Sums that wait, for a later round or for the norm, take them for every bucket at once.
uint64_t ServerBytes(const TrainingPlan& plan, int process) {
  uint64_t bytes = 0;
  uint64_t gradient_bytes = 0;
  std::set<uint64_t> pools;
  for (auto& [index, sizes] : Sizes(plan, process - plan.topology().ServerProcess(0, 0))) {
    for (const uint64_t* size : Rooms(sizes)) bytes += *size;
    const Bucket& bucket = plan.buckets()[index];
    if (bucket.group.frozen || !plan.rule()) continue;
    gradient_bytes += bucket.floats.size() * sizeof(float);
    pools.insert(bucket.floats.size() * sizeof(float));
  }
  const unsigned leaves = plan.topology().batch_shards;
  const unsigned round = plan.exchange().streams_gradients() ? plan.active_per_group() : leaves;
  int waiting = plan.buckets().norm_parts().empty() ? 0 : 1;
  for (unsigned done = round; done < leaves; done += round) {
    waiting = std::max(waiting, std::popcount(done));
  }
  const int in_hand = std::max(1, static_cast<int>(std::bit_width(round)) - 1);
  for (const uint64_t size : pools) bytes += in_hand * size;
  return bytes + gradient_bytes * waiting * plan.topology().clients_per_server_group();
}

}  // namespace lionet
