// Tensors through the devices' communicator, which is NCCL. There a send blocks until its receive
// is posted, so two processes that each began with their own send would wait for ever. Hence every
// transfer is first reported to process 0, which puts them all in one order, in batches.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "train/exchange/frames.h"
#include "train/process_context.h"

namespace lionet {

class CommunicatorLinks {
 public:
  // Throws if the device has no communicator.
  CommunicatorLinks(ProcessContext& context, const TensorReceiver& receiver);

  // Each generation has a communicator of its own. Open returns when all members have joined.
  void Open();
  void Close();

  // Once the device has finished `from`.
  void Send(const std::vector<int>& processes, const wire::Header& header, Buffer from);
  void OnMessage(const wire::Header& header);
  // True while it has work in hand.
  bool Poll();

 private:
  // Where a tensor lands. It is free again once the device has done the work that reads it.
  struct Landing {
    Buffer buffer;
    std::shared_ptr<const void> holder = std::make_shared<char>();
    std::optional<std::shared_ptr<Fence>> released{};
  };

  void Post(int process, const wire::Transfers& transfers);
  void DealBatch();
  void StartBatch(const wire::Transfers& batch);
  ReceivedTensor TakeLanding(uint64_t bytes);
  bool IsIdle();

  ProcessContext& context_;
  const TensorReceiver& receiver_;
  std::optional<std::string> id_;
  std::list<Landing> landings_;
  std::unique_ptr<Communicator> communicator_;
  bool joining_ = false;
  std::optional<std::pair<Error, Stopwatch>> failure_;
  std::map<std::pair<uint64_t, int>, Buffer> unsent_;  // By the tensor's id and its receiver.
  wire::Transfers reported_;                           // Process 0's: those not yet in a batch.
  std::deque<wire::Transfers> batches_;
  bool batch_in_hand_ = false;
  std::vector<std::pair<wire::Header, ReceivedTensor>> arriving_;  // In that batch.
};

}  // namespace lionet
