// Parameter servers: workers send each bucket's gradient to its server during backward, and get its
// new values back. That is SINGA's AllReduce and Sandblaster with one worker group, and Downpour
// with several. Sharded parameters, the feature split, Hogwild and local SGD build on it.
#pragma once

#include <set>
#include <vector>

#include "train/exchange/exchange.h"
#include "train/exchange/worker_exchange.h"

namespace lionet {

class ServerClient : public WorkerExchange {
 public:
  explicit ServerClient(const WorkerParts& parts);

  // Waits for each unit at its first use.
  void HookValues(const Executable& first, Hooks& hooks) override;
  void HookStreams(const Executable& executable, const Pass& pass, Hooks& hooks) override;
  void HookGradients(const LastPass& pass, Hooks& hooks) override;
  // Under `max_staleness`, no group begins step t until all have finished t - max_staleness steps.
  // Each group's first worker tells worker 0 how far it is, and hears how far the slowest is.
  void BeginStep(int64_t step) override;
  void AwaitValues(int64_t step) override;
  void UseModel(bool evaluated) override;
  void OnServerMessage(const wire::Header& header, const ReceivedTensor& tensor) override;
  void OnMessage(const Message& message) override;
  void Forget() override;

 protected:
  const TrainingPlan& plan() const { return plan_; }
  int ServerOf(int64_t bucket) const;
  // Sends each unit's gradient after its last use.
  void HookPushes(const LastPass& pass, Hooks& hooks);
  // Asks for these buckets, and waits for the answers to such requests.
  void Fetch(const std::vector<int>& buckets, bool evaluated);
  void AwaitFetched(Range buckets);
  // Deals with a bucket's values, which the server has sent by itself or on request.
  virtual void TakeValues(const wire::Values& values, const ReceivedTensor& tensor);

 private:
  void AwaitBuckets(Range buckets, int64_t step);
  // `gradient` covers just the unit. It stays as it is until its servers have said `taken`, if
  // gradients are streamed, or else until its next values come.
  void Push(const ParameterUnit& unit, Range leaves, Buffer gradient);
  void NoteClock(int group, int64_t step);

  const TrainingPlan& plan_;
  WorkerParts parts_;
  Buffer zeros_;                   // For the padding between gradients.
  std::vector<int64_t> versions_;  // The step of each trained bucket's values here, or -1.
  std::set<int64_t> untaken_;      // The buckets whose streamed gradient is still needed.
  std::set<int64_t> fetching_;
  std::vector<int64_t> clocks_;  // Worker 0's: the steps that each group has finished, or -1.
  int64_t floor_ = -1;           // The least of those.
};

class ParameterServer : public Exchange {
 public:
  using Exchange::Exchange;

  int holder() const override { return kServers; }
  // A worker with several passes adds them up itself, and so sends less.
  bool streams_gradients() const override {
    const Topology& topology = plan().topology();
    return topology.narrow_weights && topology.batch_shards <= topology.group_size();
  }
  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<ServerClient>(parts);
  }
  Supervision supervision() const override;
  uint64_t StepBytes() const override;

 protected:
  // What it takes for every server group to send its changes once, and to be answered.
  uint64_t ReconcilingBytes() const;
};

// The process that holds the bucket for that worker.
int ServerOf(const TrainingPlan& plan, int worker, const Bucket& bucket);

}  // namespace lionet
