// Sharded parameters, for `shard_parameters`: only the servers hold the weights, frozen ones too. A
// worker fetches each unit into its arena just ahead of its use, in backward again, and streams out
// each unit's gradient.
#include <array>
#include <map>

#include "train/exchange/frames.h"
#include "train/exchange/parameter_server.h"
#include "train/exchange/ways.h"

namespace lionet {
namespace {

class ShardedWorker final : public ServerClient {
 public:
  using ServerClient::ServerClient;

  Hooks NewHooks() override {
    return {.start_fetch = std::bind_front(&ShardedWorker::StartFetch, this),
            .finish_fetch = std::bind_front(&ShardedWorker::FinishFetch, this)};
  }

  // The servers all update at one moment, so nothing is gained by waiting for one at a time.
  void HookValues(const Executable& first, Hooks& hooks) override {
    hooks.Pause(0, [this] { AwaitValues(step()); });
    ServerClient::HookValues(first, hooks);
  }

  void UseModel(bool evaluated) override { evaluating_ = evaluated; }

  void Forget() override {
    ServerClient::Forget();
    sources_ = {};
    targets_.clear();
    copies_.clear();
    evaluating_ = false;
  }

 private:
  bool WantsEvaluated() const { return evaluating_ && EvaluatesOtherWeights(plan()); }

  void StartFetch(const Stay& stay, Buffer memory) {
    const ParameterUnit& unit = plan().buckets().units()[stay.window.id];
    const std::map<int, Buffer>& sources = sources_[WantsEvaluated()];
    std::vector<int> missing;
    for (auto bucket = static_cast<int>(unit.buckets.first); bucket < unit.buckets.end; ++bucket) {
      const Range bytes = plan().buckets()[bucket].bytes;
      const Buffer to = memory.View(bytes.first - unit.bytes.first, bytes.size());
      if (!evaluating_ && ServerOf(bucket) != context().process) CountBytes(to.size);
      if (sources.contains(bucket)) {
        copies_[stay.window.id] = context().device.backend().StartCopy(sources.at(bucket), to);
      } else {
        targets_[bucket] = to;
        missing.push_back(bucket);
      }
    }
    Fetch(missing, WantsEvaluated());
  }

  // Copies run in order, so the last one stands for all.
  void FinishFetch(const Stay& stay) {
    AwaitFetched(plan().buckets().units()[stay.window.id].buckets);
    if (const auto copy = std::exchange(copies_[stay.window.id], nullptr)) copy->Join();
  }

  // Memory that is the server's own holds these values until this worker's next gradient is whole.
  void TakeValues(const wire::Values& values, const ReceivedTensor& tensor) override {
    const int bucket = values.bucket();
    if (values.fetched()) {
      tensor.CopyTo(context().device, targets_.at(bucket));
    } else {
      for (std::map<int, Buffer>& sources : sources_) sources.erase(bucket);
    }
    if (!tensor.memory || tensor.holder) return;
    tensor.RequireSize(plan().buckets()[bucket].bytes.size());
    sources_[values.fetched() && WantsEvaluated()][bucket] = *tensor.memory;
  }

  // By bucket, where its server's memory can be read: of the weights that train, and of any others
  // that are evaluated.
  std::array<std::map<int, Buffer>, 2> sources_;
  std::map<int, Buffer> targets_;                 // Of the buckets that have been asked for.
  std::map<int, std::shared_ptr<Fence>> copies_;  // By unit.
  bool evaluating_ = false;
};

class Sharded final : public ParameterServer {
 public:
  using ParameterServer::ParameterServer;

  bool shards_parameters() const override { return true; }
  bool streams_gradients() const override { return true; }

  // Workers take the micro-batches in turn, so that the gradients of one round are neighbours in
  // the tree of sums, and a server can add them up at once.
  std::vector<Pass> Passes(Phase phase, int rank, const NetOf& net_of) const override {
    if (phase != kTrain) return Exchange::Passes(phase, rank, net_of);
    const int leaves = plan().topology().batch_shards;
    std::vector<Pass> passes;
    for (int leaf = rank; leaf < leaves; leaf += plan().active_per_group()) {
      passes.push_back(PassOf(phase, leaf, leaves, net_of));
    }
    return passes;
  }

  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<ShardedWorker>(parts);
  }

  // As if each pass fetched every bucket twice. It keeps those that forward uses last.
  uint64_t StepBytes() const override {
    uint64_t bytes = 0;
    for (const int worker : plan().ActiveWorkers()) {
      const size_t passes = plan().Passes(kTrain, worker).size();
      for (const Bucket& bucket : plan().buckets().all()) {
        if (ServerOf(plan(), worker, bucket) == worker) continue;
        const int64_t gradient = bucket.group.frozen ? 0 : bucket.floats.size();
        bytes += passes * (2 * bucket.bytes.size() + gradient * sizeof(float));
      }
    }
    return bytes;
  }
};

}  // namespace

std::unique_ptr<Exchange> MakeSharded(const TrainingPlan& plan) {
  return std::make_unique<Sharded>(plan);
}

}  // namespace lionet
