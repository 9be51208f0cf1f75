// Parameter servers: workers send each bucket's gradient to its server during backward, and get its
// new values back. That is SINGA's AllReduce and Sandblaster with one worker group, and Downpour
// with several. The feature split, Hogwild and local SGD build on it.
#pragma once

#include <vector>

#include "train/exchange/exchange.h"
#include "train/exchange/worker_exchange.h"

namespace lionet {

class ServerClient : public WorkerExchange {
 public:
  explicit ServerClient(const WorkerParts& parts);

  // Waits for each bucket at its first use.
  void HookValues(const Executable& first, Hooks& hooks) override;
  void HookGradients(const LastPass& pass, Hooks& hooks) override;
  // Under `max_staleness`, no group begins step t until all have finished t - max_staleness steps.
  // Each group's first worker tells worker 0 how far it is, and hears how far the slowest is.
  void BeginStep(int64_t step) override;
  void AwaitValues(int64_t step) override;
  void OnMessage(const Message& message) override;
  void Forget() override;

 protected:
  // Sends each bucket's gradient after its last use.
  void HookPushes(const LastPass& pass, Hooks& hooks);

 private:
  void AwaitBucket(int bucket, int64_t step);
  // `gradient` covers just the bucket, and stays as it is until the bucket's next values come.
  void Push(int bucket, Range leaves, Buffer gradient);
  void NoteValues(const wire::Values& values);
  void NoteClock(int group, int64_t step);

  const TrainingPlan& plan_;
  WorkerParts parts_;
  std::vector<int64_t> versions_;  // The step of each bucket's values here, or -1.
  std::vector<int64_t> clocks_;    // Worker 0's: the steps that each group has finished, or -1.
  int64_t floor_ = -1;             // The least of those.
};

class ParameterServer : public Exchange {
 public:
  using Exchange::Exchange;

  int holder() const override { return kServers; }
  std::unique_ptr<WorkerExchange> ForWorker(const WorkerParts& parts) const override {
    return std::make_unique<ServerClient>(parts);
  }
  Supervision supervision() const override;
  uint64_t StepBytes() const override;

 protected:
  // What it takes for every server group to send its changes once, and to be answered.
  uint64_t ReconcilingBytes() const;
};

}  // namespace lionet
